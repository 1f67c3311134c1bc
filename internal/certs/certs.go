// Package certs gives a TLS server a certificate and client authorities that
// can be read again from their files while it runs.
package certs

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"sync/atomic"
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
	key := cmp.Or(s.files.Key, s.files.Chain)
	cert, err := tls.LoadX509KeyPair(s.files.Chain, key)
	if err != nil {
		return fmt.Errorf("certificate %s with key %s: %w", s.files.Chain, key, err)
	}
	authorities := x509.NewCertPool()
	if s.files.CA != "" {
		pem, err := os.ReadFile(s.files.CA)
		if err != nil {
			return err
		}
		if !authorities.AppendCertsFromPEM(pem) {
			return fmt.Errorf("%s holds no PEM certificate", s.files.CA)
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
