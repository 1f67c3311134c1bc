package bench

import (
	"context"

	"github.com/memcas/memcas/bench/internal/driver"
	"github.com/memcas/memcas/bench/internal/keys"
	"github.com/memcas/memcas/store"
)

// cacheData is the data of the workloads that get and set values.
type cacheData struct {
	*dataset
	load    Load
	values  keys.Values
	prefill int // the ranks that prepare stores
}

func newCacheData(t *Target, l *Load) *cacheData {
	d := &cacheData{dataset: newDataset(t, l), load: *l, values: keys.NewValues(l.ValueSize.Max)}
	if !l.NoFill {
		d.prefill = d.ranks
	}
	return d
}

func (d *cacheData) prepare(ctx context.Context) error {
	return d.fill(ctx, d.prefill, func(id keys.ID, op *store.Op) {
		hash := keys.Hash(uint64(id) ^ d.load.Seed<<32)
		op.Value = d.values.Of(id, d.load.ValueSize.at(hash))
		op.TTL = d.load.TTL.at(hash * hash)
	})
}

// verify has nothing left to do, because each value was checked as it came.
func (d *cacheData) verify(context.Context) error { return nil }

// checkValue accepts any value of id whose size is within sizes.
func (d *cacheData) checkValue(key []byte, id keys.ID, value []byte, sizes Range[int]) error {
	if len(value) < sizes.Min || len(value) > sizes.Max || !d.values.Matches(id, value) {
		return driver.Wrong("key %s holds %d bytes that were never stored there", key, len(value))
	}
	return nil
}

func (d *cacheData) play(ctx context.Context, r *round) (*driver.Result, error) {
	switch r.Workload {
	case Connect:
		return d.playConnect(ctx, r)
	case Client, Gomemcache:
		return d.playLibrary(ctx, r)
	}
	workers := r.newWorkers(d.ranks)
	return r.runScripts(ctx, d.target, func(at position) driver.Script {
		return d.newScript(r, workers[at.loop], at.server)
	})
}

// A cacheScript mixes gets, sets and deletes.
type cacheScript struct {
	*workerState
	data    *cacheData
	load    *Load
	server  int
	mustHit bool // nothing may remove a key

	op store.Op
	id keys.ID

	// A multiget has these keys, and its reply has answered the first few.
	names    [][]byte
	ids      []keys.ID
	answered int
}

func (d *cacheData) newScript(r *round, worker *workerState, server int) *cacheScript {
	mustHit := r.Pinned && d.prefill == d.ranks && r.Deletes == 0 && r.TTL.Max == 0
	return &cacheScript{workerState: worker, data: d, load: r.Load, server: server, mustHit: mustHit}
}

// chooseKind draws the kind of the next operation.
func (s *cacheScript) chooseKind() {
	roll := s.random.Float64()
	switch {
	case roll < s.load.Sets:
		s.op.Kind = store.Set
	case roll < s.load.Sets+s.load.Deletes:
		s.op.Kind = store.Delete
	default:
		s.op.Kind = store.Get
	}
}

// chooseKey draws the key of the next operation, and its value if it is a set.
func (s *cacheScript) chooseKey() {
	rank := s.pickRank()
	s.id = s.data.id(s.server, rank)
	s.op.Key = s.data.Key(s.op.Key, s.id)
	if s.op.Kind == store.Set {
		s.op.Value = s.data.values.Of(s.id, s.load.ValueSize.draw(s.random))
		s.op.TTL = s.load.TTL.draw(s.random)
		s.data.willWrite(s.server, rank)
	}
}

func (s *cacheScript) isMultiGet() bool { return s.op.Kind == store.Get && s.load.MultiGet > 1 }

func (s *cacheScript) Request(dst []byte) ([]byte, int, error) {
	s.chooseKind()
	if s.isMultiGet() {
		return s.requestMultiGet(dst)
	}
	s.chooseKey()
	dst, err := s.codec.AppendRequest(dst, &s.op)
	return dst, 1, err
}

func (s *cacheScript) requestMultiGet(dst []byte) ([]byte, int, error) {
	if s.names == nil {
		s.names = make([][]byte, s.load.MultiGet)
		s.ids = make([]keys.ID, s.load.MultiGet)
	}
	for i := range s.names {
		s.ids[i] = s.data.id(s.server, s.pickRank())
		s.names[i] = s.data.Key(s.names[i], s.ids[i])
	}
	s.answered = 0
	dst, err := s.codec.AppendMultiGet(dst, s.names)
	return dst, len(s.names), err
}

func (s *cacheScript) Reply(buf []byte, c *Counts) (int, bool, error) {
	if s.isMultiGet() {
		return s.replyMultiGet(buf, c)
	}
	n, err := s.codec.ParseReply(buf, &s.op, &s.result)
	if n == 0 || err != nil {
		return n, false, err
	}
	return n, true, s.checkResult(c)
}

// checkResult checks and counts s.result as the result of s.op.
func (s *cacheScript) checkResult(c *Counts) error {
	op, r := &s.op, &s.result
	c.Ops++
	switch {
	case op.Kind == store.Get && r.Status == store.OK:
		c.Hits++
		return s.data.checkValue(op.Key, s.id, r.Value, s.load.ValueSize)
	case op.Kind == store.Get && r.Status == store.NotFound && !s.mustHit:
		c.Misses++
		return nil
	case refused(r.Status):
		c.Refused++
		return nil
	case op.Kind == store.Delete:
		return expectGone(0, op, r)
	}
	return expectOK(0, op, r)
}

func (s *cacheScript) replyMultiGet(buf []byte, c *Counts) (int, bool, error) {
	r := &s.result
	key, n, err := s.codec.ParseHit(buf, r)
	if n == 0 || err != nil {
		return n, false, err
	}
	if r.Status != store.OK {
		return n, false, unexpected(s.names[0], r)
	}
	hit := len(s.names) // At the end of the reply, all the rest have missed.
	if key != nil {
		hit, err = findHit(s.names, s.answered, key)
		if err != nil {
			return n, false, err
		}
	}
	if hit > s.answered && s.mustHit {
		return n, false, unexpected(s.names[s.answered], &store.Result{Status: store.NotFound})
	}
	c.Misses += int64(hit - s.answered)
	if key == nil {
		c.Ops += int64(len(s.names))
		return n, true, nil
	}
	c.Hits++
	s.answered = hit + 1
	return n, false, s.data.checkValue(key, s.ids[hit], r.Value, s.load.ValueSize)
}

// playConnect opens a connection for each get.
func (d *cacheData) playConnect(ctx context.Context, r *round) (*driver.Result, error) {
	scripts := d.goroutineScripts(r)
	return r.timed(d.target).RunGoroutines(ctx, r.Conns, func(ctx context.Context, worker int) (counts Counts, err error) {
		script := scripts[worker]
		session, err := d.target.dial(ctx, script.server, script.codec)
		if err != nil {
			return counts, err
		}
		defer session.Close()
		script.chooseKey()
		script.result, err = session.Do(ctx, script.op)
		if err != nil {
			return counts, err
		}
		err = script.checkResult(&counts)
		return counts, err
	})
}

// goroutineScripts returns a script for each goroutine. They share no state.
func (d *cacheData) goroutineScripts(r *round) []*cacheScript {
	scripts := make([]*cacheScript, r.Conns)
	for i := range scripts {
		scripts[i] = d.newScript(r, r.newWorker(i, d.ranks), i%len(d.target.Addrs))
	}
	return scripts
}
