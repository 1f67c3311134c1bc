package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"golang.org/x/net/idna"

	"github.com/memcas/memcas/internal/authority"
	"github.com/memcas/memcas/internal/certs"
	"github.com/memcas/memcas/internal/cli"
)

const (
	day           = 24 * time.Hour
	authorityDays = 3650
)

// certsAction makes a certificate for each host, and an authority if the folder has none.
func certsAction(f *pflag.FlagSet) action {
	dir := f.String("dir", "certs", "`folder` in which certs writes its files")
	days := f.Int("days", 730, "`number` of days for which the nodes' certificates are valid")
	return func(_ context.Context, s *session, args []string) error {
		hosts, err := parseHosts(args)
		if err != nil {
			return err
		}
		if *days < 1 || *days > authorityDays {
			return usageError("--days must be from 1 to %d", authorityDays)
		}
		signer, err := openAuthority(*dir)
		if err != nil {
			return err
		}
		files := []string{filepath.Join(*dir, "ca.pem")}
		for _, host := range hosts {
			base := filepath.Join(*dir, host)
			request := authority.Request{
				CertFile: base + ".pem", KeyFile: base + ".key", Name: host, Hosts: []string{host},
				Uses:     []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
				Lifetime: time.Duration(*days) * day,
			}
			if _, err := authority.Issue(&signer, request); err != nil {
				return err
			}
			files = append(files, request.CertFile, request.KeyFile)
		}
		var text strings.Builder
		for _, file := range files {
			fmt.Fprintln(&text, cli.Display(file))
		}
		return s.print(map[string][]string{"files": files}, text.String())
	}
}

// parseHosts takes names and IP addresses, also in the form of --peers.
func parseHosts(args []string) ([]string, error) {
	hosts := strings.FieldsFunc(strings.Join(args, ","), func(r rune) bool { return r == ',' || r == ' ' })
	if len(hosts) == 0 {
		return nil, usageError("name the host of each node, as in its --peer-addr")
	}
	for i, host := range hosts {
		if withoutPort, _, err := net.SplitHostPort(host); err == nil {
			host = withoutPort
		}
		// Docker's names may have underscores, which DNS does not allow.
		_, err := idna.Registration.ToASCII(strings.ToLower(strings.ReplaceAll(host, "_", "x")))
		if err != nil && net.ParseIP(host) == nil {
			return nil, usageError("%q is not a host name or an IP address", host)
		}
		if strings.EqualFold(host, "ca") {
			return nil, usageError("a host cannot be called %q, because ca.pem is the authority's file", host)
		}
		hosts[i] = host
	}
	return hosts, nil
}

// openAuthority keeps the authority's key in a folder of its own, so that copying the
// other files to the nodes does not copy it. It never replaces an authority.
func openAuthority(dir string) (tls.Certificate, error) {
	certFile, keyFile := filepath.Join(dir, "ca.pem"), filepath.Join(dir, "authority", "ca.key")
	_, certErr := os.Stat(certFile)
	_, keyErr := os.Stat(keyFile)
	if !errors.Is(certErr, fs.ErrNotExist) || !errors.Is(keyErr, fs.ErrNotExist) {
		signer, err := certs.LoadPair(certFile, keyFile)
		if err != nil {
			err = fmt.Errorf("%w; put the authority's files back, or give an empty --dir to start a new one", err)
		}
		return signer, err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return tls.Certificate{}, err
	}
	if err := os.MkdirAll(filepath.Dir(keyFile), 0o700); err != nil {
		return tls.Certificate{}, err
	}
	return authority.Issue(nil, authority.Request{CertFile: certFile, KeyFile: keyFile, Name: "memcas peers", Lifetime: authorityDays * day})
}
