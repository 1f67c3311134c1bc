package keys

import (
	"math"
	"math/rand/v2"
	"strings"
	"testing"
)

func TestKeysAreDistinctAtTheShortestLength(t *testing.T) {
	const prefix = "bench:"
	space := NewSpace(prefix, len(prefix)+IDLen)
	seen := make(map[string]bool)
	for id := range ID(100_000) {
		key := string(space.Key(nil, id))
		if seen[key] || len(key) != len(prefix)+IDLen || !strings.HasPrefix(key, prefix) {
			t.Fatalf("id %d has the key %q", id, key)
		}
		seen[key] = true
	}
}

func TestValuesAreToldApart(t *testing.T) {
	v := NewValues(100)
	if !v.Matches(7, v.Of(7, 50)) {
		t.Error("the right value does not match")
	}
	for name, value := range map[string][]byte{"another key's": v.Of(8, 50), "a shortened": v.Of(7, 50)[:49], "a huge": make([]byte, 1<<20)} {
		if v.Matches(7, value) {
			t.Errorf("%s value matches", name)
		}
	}
}

func TestPickerFollowsZipf(t *testing.T) {
	const n, draws = 20, 200_000
	for _, s := range []float64{0, 0.5, 0.99, 1, 2, 10} {
		p, random := NewPicker(n, s), rand.New(rand.NewPCG(1, 2))
		var got [n]float64
		for range draws {
			got[p.Pick(random)]++
		}
		total := 0.0
		for k := range n {
			total += math.Pow(float64(k+1), -s)
		}
		for k := range n {
			want := draws * math.Pow(float64(k+1), -s) / total
			if math.Abs(got[k]-want) > 5*math.Sqrt(want)+2 {
				t.Errorf("exponent %v drew rank %d %v times, want about %.0f", s, k, got[k], want)
			}
		}
	}
}
