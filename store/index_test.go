package store

import (
	"cmp"
	"encoding/binary"
	"slices"
	"testing"
)

// A listing gives away the order of the keys' hashes, so they can come back in
// any order and selection, however unlike random keys.
func TestKeysChosenByHash(t *testing.T) {
	skipUnderRace(t)
	for name, c := range map[string]struct {
		keys   int
		wanted func(hash) bool
	}{
		"in order":      {35_000, func(hash) bool { return true }},
		"narrow range":  {10_000, func(h hash) bool { return h.Position()>>26 == 5 }},
		"one bucket":    {6000, func(h hash) bool { return h.FirstBucket() == 7 }},
		"a few buckets": {200, func(h hash) bool { return h.FirstBucket() < 4 && h.Tag() < 4 }},
	} {
		t.Run(name, func(t *testing.T) {
			s := open(t, Options{MaxBytes: 2 << 20})
			set(t, s, "ballast", make([]byte, 600_000), 0) // memory is not plenty, so leaves share
			var keys []string
			for key := make([]byte, 8); len(keys) < c.keys; binary.LittleEndian.PutUint64(key, binary.LittleEndian.Uint64(key)+1) {
				if c.wanted(s.cache.hash(key)) {
					keys = append(keys, string(key))
				}
			}
			slices.SortFunc(keys, func(a, b string) int { return cmp.Compare(s.cache.hash([]byte(a)), s.cache.hash([]byte(b))) })
			for range 2 {
				for _, key := range keys {
					set(t, s, key, nil, 0)
				}
				noError(t, s.Check())
				for _, key := range keys {
					noError(t, s.Delete(key))
				}
				slices.Reverse(keys)
			}
		})
	}
}
