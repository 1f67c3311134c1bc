package bench

import (
	"bytes"
	"context"
	"iter"
	"math/bits"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/memcas/memcas/bench/internal/driver"
	"github.com/memcas/memcas/bench/internal/keys"
	"github.com/memcas/memcas/protocol"
	"github.com/memcas/memcas/store"
)

// A dataset is a run's keys on its servers. Server s of n holds the ids s, s+n,
// s+2n and so on, and a key's rank is its place in that list.
type dataset struct {
	keys.Space
	target *Target
	codec  protocol.Codec
	ranks  int // keys on each server

	// The first filled[s] ranks of server s were stored before the load. Bits in
	// written mark the ids that were stored later. Cleaning up deletes only those.
	filled  []int
	written []atomic.Uint64
}

func newDataset(t *Target, l *Load) *dataset {
	servers := len(t.Addrs)
	d := &dataset{
		Space: keys.NewSpace(l.fullPrefix(), l.KeyLen), target: t, codec: protocol.Codec{Syntax: l.Syntax, NoTokens: true},
		ranks: (l.Keys + servers - 1) / servers, filled: make([]int, servers),
	}
	d.written = make([]atomic.Uint64, d.ranks*servers/64+1)
	return d
}

func (d *dataset) id(server, rank int) keys.ID { return keys.ID(rank*len(d.filled) + server) }

// willWrite records a key before it is sent, in case the reply never comes.
func (d *dataset) willWrite(server, rank int) {
	if rank >= d.filled[server] {
		i := d.id(server, rank)
		d.written[i/64].Or(1 << (i % 64))
	}
}

// onEachServer runs f on all servers at once. One's failure does not stop the others.
func (d *dataset) onEachServer(ctx context.Context, f func(server int, s driver.Session) error) error {
	var group errgroup.Group
	for server := range d.filled {
		group.Go(func() error {
			s, err := d.target.dial(ctx, server, d.codec)
			if err != nil {
				return err
			}
			defer s.Close()
			return f(server, s)
		})
	}
	return group.Wait()
}

// fill sets the first n ranks. The function gives an op its value and TTL.
func (d *dataset) fill(ctx context.Context, n int, content func(i keys.ID, op *store.Op)) error {
	return d.onEachServer(ctx, func(server int, s driver.Session) error {
		return s.EachOp(ctx, n, func(rank int, op *store.Op) {
			i := d.id(server, rank)
			op.Kind = store.Set
			op.Key = d.Key(op.Key, i)
			content(i, op)
			d.filled[server] = rank + 1
		}, expectStored)
	})
}

// cleanUp deletes every key that the run may have made.
func (d *dataset) cleanUp(ctx context.Context) error {
	marked := slices.Collect(d.marked())
	if len(marked) == 0 && slices.Max(d.filled) == 0 {
		return nil
	}
	return d.onEachServer(ctx, func(server int, s driver.Session) error {
		filled := d.filled[server]
		later := slices.DeleteFunc(slices.Clone(marked), func(i keys.ID) bool { return int(i)%len(d.filled) != server })
		return s.EachOp(ctx, filled+len(later), func(n int, op *store.Op) {
			i := d.id(server, n)
			if n >= filled {
				i = later[n-filled]
			}
			op.Kind = store.Delete
			op.Key = d.Key(op.Key, i)
		}, expectGone)
	})
}

func (d *dataset) marked() iter.Seq[keys.ID] {
	return func(yield func(keys.ID) bool) {
		for w := range d.written {
			for word := d.written[w].Load(); word != 0; word &= word - 1 {
				if !yield(keys.ID(w*64 + bits.TrailingZeros64(word))) {
					return
				}
			}
		}
	}
}

// multiGetLen is how many keys a multiget asks for, outside a timed load.
const multiGetLen = 100

// read passes the value of every stride-th rank of a server to visit, if it is present.
func (d *dataset) read(ctx context.Context, server int, s driver.Session, stride int, visit func(key []byte, i keys.ID, value []byte) error) error {
	names := make([][]byte, multiGetLen)
	for first := 0; first < d.ranks; first += stride * multiGetLen {
		n := 0
		for ; n < multiGetLen && first+n*stride < d.ranks; n++ {
			names[n] = d.Key(names[n], d.id(server, first+n*stride))
		}
		err := multiGet(ctx, s, names[:n], func(k int, value []byte) error {
			return visit(names[k], d.id(server, first+k*stride), value)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// multiGet sends one multiget and passes each hit to visit, with its place in names.
func multiGet(ctx context.Context, s driver.Session, names [][]byte, visit func(i int, value []byte) error) (err error) {
	s.Out, err = s.Codec.AppendMultiGet(s.Out[:0], names)
	if err != nil {
		return err
	}
	var r store.Result
	next := 0
	return s.Exchange(ctx, func(buf []byte) (int, bool, error) {
		key, n, err := s.Codec.ParseHit(buf, &r)
		switch {
		case n == 0 || err != nil:
			return n, false, err
		case r.Status != store.OK:
			return n, false, unexpected(names[0], &r)
		case key == nil:
			return n, true, nil
		}
		hit, err := findHit(names, next, key)
		if err != nil {
			return n, false, err
		}
		next = hit + 1
		return n, false, visit(hit, r.Value)
	})
}

// findHit returns where in names[from:] a multiget's next hit is.
func findHit(names [][]byte, from int, key []byte) (int, error) {
	for i := from; i < len(names); i++ {
		if bytes.Equal(names[i], key) {
			return i, nil
		}
	}
	return 0, driver.Wrong("a multiget returned the key %q unasked or out of order", key)
}
