// Package prefix matches keys against a set of prefixes.
package prefix

import (
	"net/url"
	"slices"
	"strings"
)

// A Set is a list of prefixes.
type Set []string

// Union returns the prefixes of all lists, sorted and each once.
func Union(lists ...[]string) Set {
	all := slices.Concat(lists...)
	slices.Sort(all)
	return slices.Compact(all)
}

// Has reports whether key starts with prefix.
func Has[K string | []byte](key K, prefix string) bool {
	return len(key) >= len(prefix) && string(key[:len(prefix)]) == prefix
}

// Match reports whether key starts with one of the prefixes.
func Match[K string | []byte](set Set, key K) bool {
	for _, prefix := range set {
		if Has(key, prefix) {
			return true
		}
	}
	return false
}

// Covers reports whether s matches every key that other matches.
func (s Set) Covers(other Set) bool {
	for _, prefix := range other {
		if !Match(s, prefix) {
			return false
		}
	}
	return true
}

// Overlaps reports whether s matches some key that starts with prefix.
func (s Set) Overlaps(prefix string) bool {
	return Match(s, prefix) || slices.ContainsFunc(s, func(own string) bool { return Has(own, prefix) })
}

// Encode returns the set as one word, as "stats settings" shows it.
func (s Set) Encode() string {
	escaped := make([]string, len(s))
	for i, prefix := range s {
		escaped[i] = url.QueryEscape(prefix)
	}
	return strings.Join(escaped, ",")
}

// Decode reads what [Set.Encode] wrote. It leaves out prefixes that are empty or malformed.
func Decode(word string) (s Set) {
	for escaped := range strings.SplitSeq(word, ",") {
		prefix, err := url.QueryUnescape(escaped)
		if err == nil && prefix != "" {
			s = append(s, prefix)
		}
	}
	return s
}
