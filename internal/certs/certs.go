// Package certs reads certificates from PEM files, and lets a TLS server read
// its own again while it runs.
package certs

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"sync/atomic"

	"github.com/memcas/memcas/internal/textfile"
)

// Files names the PEM files of a TLS server.
type Files struct {
	Chain string // the certificate, then any intermediates
	Key   string // the private key; if empty, it is in Chain
	CA    string // the authorities that may sign a client's certificate; if empty, none may
}

// A Set is the contents of some [Files], as last read. It is safe for concurrent use.
type Set struct {
	files   Files
	current atomic.Pointer[contents]
}

type contents struct {
	cert        tls.Certificate
	authorities *x509.CertPool // never nil, which would mean those of the system
}

// Open reads the files.
func Open(files Files) (*Set, error) {
	s := &Set{files: files}
	if err := s.Reload(); err != nil {
		return nil, err
	}
	return s, nil
}

// Reload reads the files again, for the connections that follow. After an error
// the earlier contents stay.
func (s *Set) Reload() error {
	cert, err := LoadPair(s.files.Chain, s.files.Key)
	if err != nil {
		return err
	}
	authorities := x509.NewCertPool()
	if s.files.CA != "" {
		authorities, err = LoadAuthorities(s.files.CA)
		if err != nil {
			return err
		}
	}
	s.current.Store(&contents{cert, authorities})
	return nil
}

// ServerConfig returns a configuration that follows policy, and presents and
// trusts whatever the set holds at the time of each handshake.
func (s *Set) ServerConfig(policy *tls.Config) *tls.Config {
	return &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		now, config := s.current.Load(), policy.Clone()
		config.Certificates, config.ClientCAs = []tls.Certificate{now.cert}, now.authorities
		return config, nil
	}}
}

// LoadPair reads a certificate chain and its key, which is in the chain's file if keyFile is empty.
func LoadPair(chainFile, keyFile string) (tls.Certificate, error) {
	keyFile = cmp.Or(keyFile, chainFile)
	chain, chainErr := textfile.Read(chainFile)
	key, keyErr := textfile.Read(keyFile)
	if err := cmp.Or(chainErr, keyErr); err != nil {
		return tls.Certificate{}, err
	}
	pair, err := tls.X509KeyPair(chain, key)
	if err != nil {
		return pair, fmt.Errorf("certificate %s with key %s: %w", chainFile, keyFile, err)
	}
	return pair, nil
}

// LoadAuthorities reads one or more certificates to trust.
func LoadAuthorities(file string) (*x509.CertPool, error) {
	pem, err := textfile.Read(file)
	if err != nil {
		return nil, err
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(pem) {
		return nil, fmt.Errorf("%s holds no PEM certificate", file)
	}
	return pool, nil
}
