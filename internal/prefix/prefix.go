// Package prefix matches keys against a set of prefixes.
package prefix

import "slices"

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
