package certs

import (
	"crypto/tls"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// strongSuites is the TLS 1.2 suites with forward secrecy and authenticated
// encryption, by the names that OpenSSL gives them.
var strongSuites = map[string]uint16{
	"ECDHE-ECDSA-AES128-GCM-SHA256": tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256,
	"ECDHE-ECDSA-AES256-GCM-SHA384": tls.TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384,
	"ECDHE-ECDSA-CHACHA20-POLY1305": tls.TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256,
	"ECDHE-RSA-AES128-GCM-SHA256":   tls.TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256,
	"ECDHE-RSA-AES256-GCM-SHA384":   tls.TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384,
	"ECDHE-RSA-CHACHA20-POLY1305":   tls.TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256,
}

// CipherSuites returns the strong TLS 1.2 suites that an OpenSSL cipher list
// allows. It knows the suites' names, the groups that hold them all, such as
// HIGH, and the exclusion of a suite or of a part of its name, such as !AES128.
func CipherSuites(list string) ([]uint16, error) {
	entries := strings.Split(list, ":")
	all := slices.ContainsFunc(entries, func(entry string) bool {
		return slices.Contains([]string{"ALL", "DEFAULT", "HIGH", "ECDHE", "EECDH"}, entry)
	})
	names := slices.Sorted(maps.Keys(strongSuites))
	var suites []uint16
	for _, name := range names {
		excluded := slices.ContainsFunc(append(strings.Split(name, "-"), name), func(part string) bool {
			return slices.Contains(entries, "!"+part) || slices.Contains(entries, "-"+part)
		})
		if !excluded && (all || slices.Contains(entries, name)) {
			suites = append(suites, strongSuites[name])
		}
	}
	if len(suites) == 0 {
		return nil, fmt.Errorf("want HIGH or some of %s", strings.Join(names, ":"))
	}
	return suites, nil
}
