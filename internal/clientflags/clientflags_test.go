package clientflags_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/memcas/memcas/client"
	"github.com/memcas/memcas/internal/clientflags"
	"github.com/memcas/memcas/internal/testbed"
)

func parse(t *testing.T, args ...string) (client.Options, error) {
	set := pflag.NewFlagSet("test", pflag.ContinueOnError)
	flags := clientflags.Add(set)
	if err := set.Parse(args); err != nil {
		t.Fatal(err)
	}
	return flags.Options()
}

func file(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestServersAndPassword(t *testing.T) {
	t.Setenv("MEMCAS_PASSWORD", "p w")
	opts, err := parse(t, "-s", "a:1, b:2", "--server", "/c", "--user", "u")
	if err != nil || !slices.Equal(opts.Servers, []string{"a:1", "b:2", "/c"}) || opts.Password != "p w" || opts.TLS != nil {
		t.Errorf("got %+v, %v", opts, err)
	}
	for _, text := range []string{"secret", "secret\n", "\ufeffsecret\r\n\r\n"} {
		if opts, err := parse(t, "--user", "u", "--password-file", file(t, text)); opts.Password != "secret" || err != nil {
			t.Errorf("%q gave the password %q, %v", text, opts.Password, err)
		}
	}
}

func TestTLS(t *testing.T) {
	certs := testbed.NewCerts(t)
	opts, err := parse(t, "--tls-ca", certs.CA, "--tls-cert", certs.ClientCert, "--tls-key", certs.ClientKey)
	if err != nil || !opts.TLS.RootCAs.Equal(certs.ClientConfig().RootCAs) || len(opts.TLS.Certificates) != 1 {
		t.Errorf("got %+v, %v", opts.TLS, err)
	}
}

func TestErrorsNameTheFlag(t *testing.T) {
	t.Setenv("MEMCAS_PASSWORD", "")
	junk := file(t, "two\nlines\n")
	for _, args := range [][]string{
		{"--server", ""}, {"--user", "u"}, {"--password-file", junk}, {"--password-file", junk, "--user", "u"},
		{"--password-file", file(t, "secret \n"), "--user", "u"},
		{"--tls-ca", junk}, {"--tls-ca", junk + ".absent"}, {"--tls-cert", junk}, {"--tls-key", junk},
	} {
		if _, err := parse(t, args...); err == nil || !strings.Contains(err.Error(), args[0]) {
			t.Errorf("%q gave %v", args, err)
		}
	}
}
