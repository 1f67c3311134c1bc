package certs

import (
	"crypto/tls"
	"math/rand/v2"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/memcas/memcas/internal/testbed"
)

func TestCipherSuites(t *testing.T) {
	for list, want := range map[string][]uint16{
		"RC4-MD5:ECDHE-RSA-AES256-GCM-SHA384": {tls.TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384},
		"HIGH:!aNULL:!AES128:-CHACHA20":       {tls.TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384, tls.TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384},
		"HIGH:!RSA:!AES":                      {tls.TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256, tls.TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256},
		"":                                    nil,
		"RC4-MD5":                             nil,
		"HIGH:!ECDHE":                         nil,
		"HIGH:@SECLEVEL=4":                    nil,
		"SUITEB192:HIGH":                      nil,
	} {
		got, err := CipherSuites(list)
		if !slices.Equal(got, want) || (err != nil) != (want == nil) {
			t.Errorf("CipherSuites(%q) = %x, %v; want %x", list, got, err, want)
		}
	}
}

func TestCipherSuitesAgreeWithOpenSSL(t *testing.T) {
	openssl := testbed.Need(t, "openssl")
	words := strings.Fields(`ALL COMPLEMENTOFALL COMPLEMENTOFDEFAULT HIGH MEDIUM LOW FIPS aNULL eNULL
		RSA kRSA aRSA DH DHE ECDH ECDHE EECDH kECDHE kEECDH AECDH ECDSA aECDSA PSK SSLv3 TLSv1 TLSv1.2
		AES AES128 AES256 AESGCM AESCCM CHACHA20 CBC 3DES MD5 SHA SHA256 SHA384 GCM POLY1305 aes`)
	lists := []string{
		"DEFAULT", "DEFAULT@SECLEVEL=1", "DEFAULT:!AES128", "AES128:DEFAULT", "HIGH !AES256;@STRENGTH",
		"HIGH:!ECDHE-RSA-AES128-GCM-SHA256",
	}
	for _, word := range words {
		lists = append(lists, "HIGH:!"+word)
	}
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	for range 60 {
		var rules []string
		for range 6 {
			rules = append(rules, pick("", "", "", "!", "-", "+")+pick(words...)+pick("", "", "+"+pick(words...)))
		}
		lists = append(lists, strings.Join(rules, ":"))
	}
	for _, list := range lists {
		out, _ := exec.Command(openssl, "ciphers", "--", list).Output() // it fails if nothing is selected
		var want []uint16
		for _, s := range strongSuites {
			if slices.Contains(strings.Split(strings.TrimSpace(string(out)), ":"), s.name) {
				want = append(want, s.id)
			}
		}
		if got, _ := CipherSuites(list); !slices.Equal(got, want) {
			t.Errorf("CipherSuites(%q) = %x; OpenSSL takes %x", list, got, want)
		}
	}
}
