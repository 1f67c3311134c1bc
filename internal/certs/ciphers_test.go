package certs

import (
	"crypto/tls"
	"slices"
	"testing"
)

func TestCipherSuites(t *testing.T) {
	for list, want := range map[string][]uint16{
		"RC4-MD5:ECDHE-RSA-AES256-GCM-SHA384": {tls.TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384},
		"HIGH:!aNULL:!AES128:-CHACHA20":       {tls.TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384, tls.TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384},
		"RC4-MD5":                             nil,
		"HIGH:!ECDHE":                         nil,
	} {
		got, err := CipherSuites(list)
		if !slices.Equal(got, want) || (err != nil) != (want == nil) {
			t.Errorf("CipherSuites(%q) = %x, %v; want %x", list, got, err, want)
		}
	}
}
