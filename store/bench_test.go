package store

import (
	"fmt"
	"math/rand/v2"
	"testing"
)

// BenchmarkDo reports the time of one operation in batches of several sizes.
func BenchmarkDo(b *testing.B) {
	const keyLen, script = 20, 1 << 20
	for _, c := range []struct {
		name, prefix string
		kind         Kind
		keys, depth  int
		maxBytes     int64
	}{
		{"get", "key:", Get, 1 << 20, 32, 2 << 30},
		{"get", "key:", Get, 1 << 20, 1, 2 << 30},
		{"set", "key:", Set, 1 << 20, 32, 2 << 30},
		{"pinned get", "pin:", Get, 1 << 20, 32, 2 << 30},
		{"pinned set", "pin:", Set, 1 << 20, 32, 2 << 30},
		{"get", "key:", Get, 1 << 10, 32, 2 << 30},
		{"incr", "key:", Incr, 1 << 10, 32, 2 << 30},
		{"evicting set", "key:", Set, 1 << 30, 32, 32 << 20},
	} {
		value := make([]byte, 32)
		if c.kind == Incr {
			value = []byte("1")
		}
		b.Run(fmt.Sprintf("%s/keys=%d/depth=%d", c.name, c.keys, c.depth), func(b *testing.B) {
			s := open(b, Options{MaxBytes: c.maxBytes, PinBytes: c.maxBytes})
			for i := range min(c.keys, script) {
				set(b, s, fmt.Sprintf("%s%016d", c.prefix, i), value, 0)
			}
			var keys []byte
			for range script {
				keys = fmt.Appendf(keys, "%s%016d", c.prefix, rand.IntN(c.keys))
			}
			batch := Batch{Ops: make([]Op, c.depth)}
			for i := range batch.Ops {
				batch.Ops[i] = Op{Kind: c.kind, Value: value, Delta: 1}
			}
			b.ReportAllocs()
			for n, i := 0, 0; b.Loop(); n++ {
				batch.Ops[i].Key = keys[n%script*keyLen:][:keyLen]
				i++
				if i == c.depth {
					i = 0
					batch.Results, batch.Values = batch.Results[:0], batch.Values[:0]
					s.Do(&batch)
				}
			}
		})
	}
}

// BenchmarkValueSizes reads and overwrites more values than the processor's caches hold.
func BenchmarkValueSizes(b *testing.B) {
	const total = 128 << 20
	for _, size := range []int{32, 100, 300, 1000, 4096, 32_000} {
		for name, kind := range map[string]Kind{"get": Get, "set": Set} {
			b.Run(fmt.Sprintf("%s/size=%d", name, size), func(b *testing.B) {
				s, items := open(b, Options{MaxBytes: 2 * total}), total/(size+100)
				fill(b, s, 0, items, size, 0)
				var keys [][]byte
				for _, i := range rand.Perm(items) {
					keys = append(keys, []byte(keyOf(i)))
				}
				var batch Batch
				for i := 0; b.Loop(); i++ {
					batch.Ops = append(batch.Ops, Op{Kind: kind, Key: keys[i%items], Value: valueOf(0, size)})
					if len(batch.Ops) == min(prefetchWindow, 128<<10/size) {
						s.Do(&batch)
						batch.Reset()
					}
				}
			})
		}
	}
}
