package prefix

import (
	"slices"
	"testing"
)

func TestSet(t *testing.T) {
	set := Union([]string{"pin:", "lock/"}, []string{"pin:"})
	if want := (Set{"lock/", "pin:"}); !slices.Equal(set, want) {
		t.Fatalf("the union is %q, want %q", set, want)
	}
	for _, c := range []struct {
		key               string
		matches, overlaps bool
	}{
		{"pin:a", true, true},
		{"lock/", true, true},
		{"lock", false, true},
		{"", false, true},
		{"pint", false, false},
	} {
		if got := Match(set, []byte(c.key)); got != c.matches {
			t.Errorf("Match(%q) = %v", c.key, got)
		}
		if got := set.Covers(Set{"pin:", c.key}); got != c.matches {
			t.Errorf("Covers(%q) = %v", c.key, got)
		}
		if got := set.Overlaps(c.key); got != c.overlaps {
			t.Errorf("Overlaps(%q) = %v", c.key, got)
		}
	}
}

func TestEncodeAndDecode(t *testing.T) {
	set, word := Set{"pin:", "a b", "a+b,c%"}, "pin%3A,a+b,a%2Bb%2Cc%25"
	if got := set.Encode(); got != word {
		t.Errorf("Encode gave %q, want %q", got, word)
	}
	if got := Decode(word + ",,%zz"); !slices.Equal(got, set) {
		t.Errorf("Decode gave %q, want %q", got, set)
	}
}
