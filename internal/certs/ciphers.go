package certs

import (
	"crypto/tls"
	"fmt"
	"slices"
	"strings"
)

// A suite is a TLS 1.2 cipher suite, with the words of OpenSSL that select it.
type suite struct {
	id     uint16
	name   string   // as in OpenSSL
	groups []string // besides commonGroups
}

// strongSuites is the TLS 1.2 suites with forward secrecy and authenticated encryption.
//
// In OpenSSL, "RSA" means the RSA key exchange, and "SHA256" and "SHA384" mean
// a MAC. These suites have neither, whatever their names suggest.
var strongSuites = []suite{
	{tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256, "ECDHE-ECDSA-AES128-GCM-SHA256", []string{"aECDSA", "ECDSA", "AES", "AES128", "AESGCM", "FIPS"}},
	{tls.TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384, "ECDHE-ECDSA-AES256-GCM-SHA384", []string{"aECDSA", "ECDSA", "AES", "AES256", "AESGCM", "FIPS"}},
	{tls.TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256, "ECDHE-ECDSA-CHACHA20-POLY1305", []string{"aECDSA", "ECDSA", "CHACHA20"}},
	{tls.TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256, "ECDHE-RSA-AES128-GCM-SHA256", []string{"aRSA", "AES", "AES128", "AESGCM", "FIPS"}},
	{tls.TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384, "ECDHE-RSA-AES256-GCM-SHA384", []string{"aRSA", "AES", "AES256", "AESGCM", "FIPS"}},
	{tls.TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256, "ECDHE-RSA-CHACHA20-POLY1305", []string{"aRSA", "CHACHA20"}},
}

// commonGroups is the words of OpenSSL that select all of strongSuites.
var commonGroups = []string{"ALL", "HIGH", "TLSv1.2", "ECDH", "ECDHE", "EECDH", "kECDHE", "kEECDH"}

// neutralCommands is the "@" commands that keep all of strongSuites.
var neutralCommands = []string{"@STRENGTH", "@SECLEVEL=0", "@SECLEVEL=1", "@SECLEVEL=2"}

// matches reports whether every word of a selector such as "ECDHE+AESGCM" selects s.
func (s suite) matches(selector string) bool {
	for word := range strings.SplitSeq(selector, "+") {
		named := word == s.name || word == tls.CipherSuiteName(s.id)
		if !named && !slices.Contains(s.groups, word) && !slices.Contains(commonGroups, word) {
			return false
		}
	}
	return true
}

// selectedBy applies the rules of a cipher list to s, from left to right.
func (s suite) selectedBy(rules []string) bool {
	selected := false
	for i, rule := range rules {
		switch {
		case rule[0] == '!' && s.matches(rule[1:]):
			return false // no later rule can add it again
		case rule[0] == '-' && s.matches(rule[1:]):
			selected = false
		case s.matches(rule), rule == "DEFAULT" && i == 0:
			selected = true
		}
	}
	return selected
}

// CipherSuites returns the strong TLS 1.2 suites that OpenSSL would take from a
// cipher list. As there, a word that selects none of them has no effect. So has
// a rule that only changes the order, because Go chooses the order itself.
func CipherSuites(list string) ([]uint16, error) {
	// A command needs no separator in front of it, as in "DEFAULT@SECLEVEL=1".
	list = strings.ReplaceAll(list, "@", ":@")
	rules := strings.FieldsFunc(list, func(r rune) bool { return strings.ContainsRune(":;, ", r) })
	for _, rule := range rules {
		if strings.HasPrefix(rule, "SUITEB") || rule[0] == '@' && !slices.Contains(neutralCommands, rule) {
			return nil, fmt.Errorf("memcas cannot enforce %q; name the suites instead", rule)
		}
	}
	var ids []uint16
	var names []string
	for _, s := range strongSuites {
		names = append(names, s.name)
		if s.selectedBy(rules) {
			ids = append(ids, s.id)
		}
	}
	if len(ids) == 0 {
		return nil, fmt.Errorf("want HIGH or some of %s", strings.Join(names, ":"))
	}
	return ids, nil
}
