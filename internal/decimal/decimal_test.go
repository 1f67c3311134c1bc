package decimal

import (
	"math"
	"math/rand/v2"
	"strconv"
	"testing"
)

func TestNumbersAgreeWithStrconv(t *testing.T) {
	read := func(text string) {
		n, err := strconv.ParseUint(text, 10, 64)
		for _, parse := range []func([]byte) (uint64, bool){Parse, ParseLong} {
			if got, ok := parse([]byte(text)); ok != (err == nil) || ok && got != n {
				t.Fatalf("%q was read as %d, %v", text, got, ok)
			}
		}
	}
	const digits = "98765432109876543"
	for length := range len(digits) + 1 { // every byte, in every place
		for i := range length * 256 {
			text := []byte(digits[:length])
			text[i/256] = byte(i)
			read(string(text))
		}
	}
	check := func(n uint64) {
		want := strconv.FormatUint(n, 10)
		if got := Append([]byte("x"), n); string(got) != "x"+want {
			t.Fatalf("%d was written as %q", n, got)
		}
		for _, text := range []string{want, want + "0", want + "9", "000" + want, want + "x"} {
			read(text)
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
