package bench

import (
	"context"
	"iter"
	"math/bits"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/memcas/memcas/protocol"
	"github.com/memcas/memcas/store"
)

// A dataset is a run's keys on its servers. Server s of n holds the ids s, s+n,
// s+2n and so on, and a key's rank is its place in that row.
type dataset struct {
	keyspace
	target *Target
	codec  protocol.Codec
	ranks  int // keys on each server

	// filled[s] ranks of server s were stored before the load. Bits in written
	// mark the other ids that were, so cleaning up costs what the run wrote and
	// not what it might have.
	filled  []int
	written []atomic.Uint64
}

func newDataset(t *Target, l *Load) *dataset {
	servers := len(t.Addrs)
	d := &dataset{
		keyspace: newKeyspace(l), target: t, codec: protocol.Codec{Syntax: l.Syntax, NoTokens: true},
		ranks: (l.Keys + servers - 1) / servers, filled: make([]int, servers),
	}
	d.written = make([]atomic.Uint64, d.ranks*servers/64+1)
	return d
}

func (d *dataset) id(server, rank int) id { return id(rank*len(d.filled) + server) }

// willWrite records a key before it is sent, in case the reply never comes.
func (d *dataset) willWrite(server, rank int) {
	if rank >= d.filled[server] {
		i := d.id(server, rank)
		d.written[i/64].Or(1 << (i % 64))
	}
}

// onEachServer runs f on all servers at once. One's failure does not stop the others.
func (d *dataset) onEachServer(ctx context.Context, f func(server int, s *session) error) error {
	var group errgroup.Group
	for server := range d.filled {
		group.Go(func() error {
			s, err := d.target.dial(ctx, server, d.codec)
			if err != nil {
				return err
			}
			defer s.close()
			return f(server, s)
		})
	}
	return group.Wait()
}

// fill sets the first n ranks. The function gives an op its value and TTL.
func (d *dataset) fill(ctx context.Context, n int, content func(i id, op *store.Op)) error {
	return d.onEachServer(ctx, func(server int, s *session) error {
		return s.each(ctx, n, func(rank int, op *store.Op) {
			i := d.id(server, rank)
			op.Kind, op.Key = store.Set, d.key(op.Key, i)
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
	return d.onEachServer(ctx, func(server int, s *session) error {
		filled := d.filled[server]
		later := slices.DeleteFunc(slices.Clone(marked), func(i id) bool { return int(i)%len(d.filled) != server })
		return s.each(ctx, filled+len(later), func(n int, op *store.Op) {
			i := d.id(server, n)
			if n >= filled {
				i = later[n-filled]
			}
			op.Kind, op.Key = store.Delete, d.key(op.Key, i)
		}, expectGone)
	})
}

func (d *dataset) marked() iter.Seq[id] {
	return func(yield func(id) bool) {
		for w := range d.written {
			for word := d.written[w].Load(); word != 0; word &= word - 1 {
				if !yield(id(w*64 + bits.TrailingZeros64(word))) {
					return
				}
			}
		}
	}
}

// multiGetLen is how many keys a multiget asks for, outside a timed load.
const multiGetLen = 100

// read passes the value of every stride-th rank of a server to visit, if it is present.
func (d *dataset) read(ctx context.Context, server int, s *session, stride int, visit func(key []byte, i id, value []byte) error) error {
	keys := make([][]byte, multiGetLen)
	for first := 0; first < d.ranks; first += stride * multiGetLen {
		n := 0
		for ; n < multiGetLen && first+n*stride < d.ranks; n++ {
			keys[n] = d.key(keys[n], d.id(server, first+n*stride))
		}
		if err := s.getAll(ctx, keys[:n], func(k int, value []byte) error {
			return visit(keys[k], d.id(server, first+k*stride), value)
		}); err != nil {
			return err
		}
	}
	return nil
}
