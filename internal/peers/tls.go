package peers

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"time"
)

// serverConfig requires of each caller a certificate that is also valid for a
// server. That keeps out cache clients whose certificates have the same authority.
func serverConfig(c *tls.Config) *tls.Config {
	c = c.Clone()
	c.ClientAuth = tls.RequireAndVerifyClientCert
	c.ClientCAs = c.RootCAs
	c.SessionTicketsDisabled = true
	ownCheck := c.VerifyConnection
	c.VerifyConnection = func(s tls.ConnectionState) error {
		_, err := verifyAsServer(s.PeerCertificates, c.RootCAs)
		if err != nil || ownCheck == nil {
			return err
		}
		return ownCheck(s)
	}
	return c
}

func verifyAsServer(chain []*x509.Certificate, roots *x509.CertPool) ([][]*x509.Certificate, error) {
	intermediates := x509.NewCertPool()
	for _, cert := range chain[1:] {
		intermediates.AddCert(cert)
	}
	return chain[0].Verify(x509.VerifyOptions{Roots: roots, Intermediates: intermediates})
}

// Validity returns the period of the certificate that expires first, among the
// one that c presents and its authorities. The times are zero if c presents none.
func Validity(c *tls.Config) (notBefore, notAfter time.Time) {
	if c == nil || len(c.Certificates) == 0 {
		return notBefore, notAfter
	}
	var chain []*x509.Certificate
	for _, der := range c.Certificates[0].Certificate {
		cert, err := x509.ParseCertificate(der)
		if err == nil {
			chain = append(chain, cert)
		}
	}
	if len(chain) == 0 {
		return notBefore, notAfter
	}
	// A pool does not list its certificates, so the root is found by verifying.
	verified, err := verifyAsServer(chain, c.RootCAs)
	if err == nil {
		chain = verified[0]
	}
	for _, cert := range chain {
		if notAfter.IsZero() || cert.NotAfter.Before(notAfter) {
			notBefore, notAfter = cert.NotBefore, cert.NotAfter
		}
	}
	return notBefore, notAfter
}

// IsRefusedCertificate reports whether a connection failed because one end did not accept the other's certificate.
func IsRefusedCertificate(err error) bool {
	_, refusedHere := errors.AsType[*tls.CertificateVerificationError](err)
	alert, isOpError := errors.AsType[*net.OpError](err)
	return refusedHere || isOpError && alert.Op == "remote error"
}
