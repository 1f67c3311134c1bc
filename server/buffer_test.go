package server

import (
	"bytes"
	"math/rand/v2"
	"testing"
)

func TestSizeClassesFitClosely(t *testing.T) {
	sizes := make(map[int]int)
	for n := 1; n <= maxPooled; n += 97 {
		class, size := sizeClass(n)
		if size < n || size > max(minBuffer, n+n/4+1) {
			t.Fatalf("%d bytes get a buffer of %d", n, size)
		}
		if again, _ := sizeClass(size); again != class || sizes[class] != 0 && sizes[class] != size {
			t.Fatalf("class %d of size %d is ambiguous", class, size)
		}
		sizes[class] = size
	}
}

func TestInputKeepsBytesAndGrowsWithThem(t *testing.T) {
	const claimed = 1 << 30
	random := rand.New(rand.NewPCG(1, 2))
	var pool bufferPool
	var in input
	var model []byte
	most := 0
	for i := range 3000 {
		data := bytes.Repeat([]byte{byte(i)}, 1+random.IntN(1<<random.IntN(17)))
		in.add(&pool, data, random.IntN(2)*claimed)
		model = append(model, data...)
		most = max(most, len(model))
		if in.size() > max(minBuffer, 20*most) {
			t.Fatalf("%d bytes came, and %d are allocated", most, in.size())
		}
		n := random.IntN(len(model) + 1)
		in.use(n)
		in.trim(&pool, 0)
		model = model[n:]
		if !bytes.Equal(in.bytes(), model) {
			t.Fatalf("step %d lost bytes", i)
		}
	}
}
