package protocol

import (
	"math"
	"math/rand/v2"
	"strconv"
	"testing"
)

func TestNumbersAgreeWithStrconv(t *testing.T) {
	check := func(n uint64) {
		want := strconv.FormatUint(n, 10)
		if got := appendNumber([]byte("x"), n); string(got) != "x"+want {
			t.Fatalf("%d was written as %q", n, got)
		}
		for _, text := range []string{want, want + "0", want + "9", "000" + want, want + "x"} {
			n, err := strconv.ParseUint(text, 10, 64)
			if got, ok := unsigned([]byte(text)); ok != (err == nil) || ok && got != n {
				t.Fatalf("%s was read as %d, %v", text, got, ok)
			}
		}
	}
	for n := range uint64(10000) { // every value of each half of eight digits
		check(n)
		check(n * 10000)
	}
	for n := uint64(10); n <= math.MaxUint64/10; n *= 10 {
		check(n - 1)
		check(n)
	}
	check(math.MaxUint64)
	check(math.MaxUint64 / 10)
	random := rand.New(rand.NewPCG(1, 1))
	for range 20000 {
		check(random.Uint64() >> random.IntN(64))
	}
}
