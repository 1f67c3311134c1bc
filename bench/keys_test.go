package bench

import (
	"errors"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
)

func TestKeysAreDistinctAtTheShortestLength(t *testing.T) {
	l := DefaultLoad()
	l.KeyLen = len(l.Prefix) + idDigits
	keys, seen := newKeyspace(&l), make(map[string]bool)
	for i := range id(100_000) {
		key := string(keys.key(nil, i))
		if seen[key] || len(key) != l.KeyLen || !strings.HasPrefix(key, l.Prefix) {
			t.Fatalf("id %d has the key %q", i, key)
		}
		seen[key] = true
	}
}

func TestNoiseTellsValuesApart(t *testing.T) {
	n, sizes := newNoise(100), Range[int]{10, 100}
	if err := n.check(nil, 7, n.value(7, 50), sizes); err != nil {
		t.Errorf("the right value gave %v", err)
	}
	for name, value := range map[string][]byte{"another key's": n.value(8, 50), "shortened": n.value(7, 50)[:49], "empty": {}} {
		if err := n.check(nil, 7, value, sizes); !errors.Is(err, ErrWrong) {
			t.Errorf("%s value gave %v", name, err)
		}
	}
}

func TestPickerFollowsZipf(t *testing.T) {
	const n, draws = 20, 200_000
	for _, s := range []float64{0, 0.5, 0.99, 1, 2, maxZipf} {
		p, random := newPicker(n, s), rand.New(rand.NewPCG(1, 2))
		var got [n]float64
		for range draws {
			got[p.pick(random)]++
		}
		total := 0.0
		for k := range n {
			total += math.Pow(float64(k+1), -s)
		}
		for k := range n {
			if want := draws * math.Pow(float64(k+1), -s) / total; math.Abs(got[k]-want) > 5*math.Sqrt(want)+2 {
				t.Errorf("exponent %v drew rank %d %v times, want about %.0f", s, k, got[k], want)
			}
		}
	}
}
