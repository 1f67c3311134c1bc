// Package authority makes certificates.
package authority

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"time"
)

// A Request describes a certificate that is to be made.
type Request struct {
	CertFile, KeyFile string
	Name              string
	Hosts             []string // names and IP addresses
	Uses              []x509.ExtKeyUsage
	Lifetime          time.Duration
}

// Issue makes a key and a certificate that signer signs, and writes both as
// PEM files. With a nil signer, it makes a new authority.
func Issue(signer *tls.Certificate, r Request) (tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return tls.Certificate{}, err
	}
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: r.Name},
		NotBefore:             time.Now().Add(-24 * time.Hour), // another machine's clock may be behind
		NotAfter:              time.Now().Add(r.Lifetime),
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           r.Uses,
		BasicConstraintsValid: true,
	}
	for _, host := range r.Hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	if signer == nil {
		template.IsCA, template.KeyUsage = true, x509.KeyUsageCertSign
		signer = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, signer.Leaf, key.Public(), signer.PrivateKey)
	if err != nil {
		return tls.Certificate{}, err
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return tls.Certificate{}, err
	}
	_ = os.Remove(r.KeyFile) // An old file would keep its mode, which may let others read it.
	if err := os.WriteFile(r.KeyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}), 0o600); err != nil {
		return tls.Certificate{}, err
	}
	if err := os.WriteFile(r.CertFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER}), 0o644); err != nil {
		return tls.Certificate{}, err
	}
	return tls.LoadX509KeyPair(r.CertFile, r.KeyFile)
}
