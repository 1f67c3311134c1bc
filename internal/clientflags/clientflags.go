// Package clientflags has the flags with which memcasctl and memcas-bench reach
// a server: its address, a login and TLS.
package clientflags

import (
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/pflag"

	"github.com/memcas/memcas/client"
	"github.com/memcas/memcas/internal/certs"
	"github.com/memcas/memcas/internal/textfile"
)

// passwordVariable holds the password when no file does. There is no flag for
// it, because other users can read a command line.
const passwordVariable = "MEMCAS_PASSWORD"

// Flags holds the flags' values.
type Flags struct {
	servers                   []string
	user, passwordFile        string
	tls, classic              bool
	ca, cert, key, serverName string
}

// Add defines the flags in set.
func Add(set *pflag.FlagSet) *Flags {
	f := new(Flags)
	set.StringSliceVarP(&f.servers, "server", "s", []string{client.DefaultServer}, "`HOST:PORT` or path of a unix socket; for several, repeat it or use commas")
	set.StringVar(&f.user, "user", "", "log in as `NAME`, with the password in --password-file or $"+passwordVariable)
	set.StringVar(&f.passwordFile, "password-file", "", "`FILE` that holds the password")
	set.BoolVar(&f.tls, "tls", false, "use TLS; each --tls-* flag implies this")
	set.StringVar(&f.ca, "tls-ca", "", "trust the authorities in this PEM `FILE`, not the system's")
	set.StringVar(&f.cert, "tls-cert", "", "offer the client certificate in this PEM `FILE`")
	set.StringVar(&f.key, "tls-key", "", "PEM `FILE` with the certificate's key (default: the --tls-cert file)")
	set.StringVar(&f.serverName, "tls-server-name", "", "expect `NAME` in the server's certificate, not its host")
	set.BoolVar(&f.classic, "classic", false, "send only memcached's classic commands, for a proxy such as twemproxy")
	return f
}

// Options reads the files that the parsed flags name. An error names the flag at fault.
func (f *Flags) Options() (opts client.Options, err error) {
	if len(f.servers) == 0 {
		return opts, errors.New("--server is empty")
	}
	for _, server := range f.servers {
		opts.Servers = append(opts.Servers, strings.TrimSpace(server))
	}
	opts.User, opts.Classic = f.user, f.classic
	opts.Password, err = f.password()
	if err != nil {
		return opts, err
	}
	opts.TLS, err = f.tlsConfig()
	return opts, err
}

func (f *Flags) password() (string, error) {
	switch {
	case f.user == "" && f.passwordFile != "":
		return "", errors.New("--password-file needs --user")
	case f.user == "":
		return "", nil
	case f.passwordFile == "":
		if password := os.Getenv(passwordVariable); password != "" {
			return password, nil
		}
		return "", errors.New("--user needs --password-file or $" + passwordVariable)
	}
	password, err := textfile.ReadValue(f.passwordFile)
	if err != nil {
		return "", fmt.Errorf("--password-file: %w", err)
	}
	return password, nil
}

func (f *Flags) tlsConfig() (_ *tls.Config, err error) {
	if !f.tls && f.ca+f.cert+f.key+f.serverName == "" {
		return nil, nil
	}
	config := &tls.Config{ServerName: f.serverName, MinVersion: tls.VersionTLS12}
	if f.ca != "" {
		config.RootCAs, err = certs.LoadAuthorities(f.ca)
		if err != nil {
			return nil, fmt.Errorf("--tls-ca: %w", err)
		}
	}
	if f.cert == "" {
		if f.key != "" {
			return nil, errors.New("--tls-key needs --tls-cert")
		}
		return config, nil
	}
	pair, err := certs.LoadPair(f.cert, f.key)
	if err != nil {
		return nil, fmt.Errorf("--tls-cert and --tls-key: %w", err)
	}
	config.Certificates = []tls.Certificate{pair}
	return config, nil
}
