package bench

import (
	"context"

	"github.com/memcas/memcas/protocol"
	"github.com/memcas/memcas/store"
)

// values is the data of the Cache and Connect workloads.
type values struct {
	*dataset
	load    Load
	noise   noise
	prefill int // ranks
}

func newValues(t *Target, l *Load) *values {
	v := &values{dataset: newDataset(t, l), load: *l, noise: newNoise(l.ValueSize.Max)}
	if !l.NoFill {
		v.prefill = v.ranks
	}
	return v
}

func (v *values) prepare(ctx context.Context) error {
	return v.fill(ctx, v.prefill, func(i id, op *store.Op) {
		hash := scatter(uint64(i) ^ v.load.Seed<<32)
		op.Value, op.TTL = v.noise.value(i, v.load.ValueSize.at(hash)), v.load.TTL.at(hash*hash)
	})
}

// verify has nothing left to do: each value was checked as it came.
func (v *values) verify(context.Context) error { return nil }

func (v *values) play(ctx context.Context, r *round) (*Report, error) {
	if r.Workload == Connect {
		return v.playConnect(ctx, r)
	}
	return v.pipeline(ctx, r, func(h hand) player { return v.newPlayer(h, r) })
}

// A cachePlayer mixes gets, sets and deletes.
type cachePlayer struct {
	hand
	*values
	round   *round
	mustHit bool // nothing may remove a key
}

func (v *values) newPlayer(h hand, r *round) *cachePlayer {
	kept := r.Pinned && v.prefill == v.ranks && r.Deletes == 0 && r.TTL.Max == 0
	return &cachePlayer{hand: h, values: v, round: r, mustHit: kept}
}

func (p *cachePlayer) request(dst []byte, s *slot) ([]byte, int, error) {
	r, op := p.round, &s.op
	roll := p.random.Float64()
	if roll >= r.Sets+r.Deletes && r.MultiGet > 1 {
		return p.requestMany(dst, s)
	}
	rank := int(p.picker.pick(p.random))
	s.id = p.id(s.server, rank)
	op.Key = p.key(op.Key, s.id)
	switch {
	case roll < r.Sets:
		op.Kind, op.Value, op.TTL = store.Set, p.noise.value(s.id, r.ValueSize.draw(p.random)), r.TTL.draw(p.random)
		p.willWrite(s.server, rank)
	case roll < r.Sets+r.Deletes:
		op.Kind = store.Delete
	default:
		op.Kind = store.Get
	}
	dst, err := p.codec.AppendRequest(dst, op)
	return dst, 1, err
}

func (p *cachePlayer) requestMany(dst []byte, s *slot) ([]byte, int, error) {
	if s.keys == nil {
		s.keys, s.ids = make([][]byte, p.round.MultiGet), make([]id, p.round.MultiGet)
	}
	for i := range s.keys {
		s.ids[i] = p.id(s.server, int(p.picker.pick(p.random)))
		s.keys[i] = p.key(s.keys[i], s.ids[i])
	}
	s.op.Kind, s.passed = store.Get, 0
	dst, err := p.codec.AppendMultiGet(dst, s.keys)
	return dst, len(s.keys), err
}

func (p *cachePlayer) reply(buf []byte, s *slot, c *Counts) (int, bool, error) {
	op, r := &s.op, &p.result
	if op.Kind == store.Get && p.round.MultiGet > 1 {
		return p.replyMany(buf, s, c)
	}
	n, err := p.codec.ParseReply(buf, op, r)
	if n == 0 || err != nil {
		return n, false, err
	}
	c.Ops++
	switch {
	case op.Kind == store.Get && r.Status == store.OK:
		c.Hits++
		err = p.noise.check(op.Key, s.id, r.Value, p.round.ValueSize)
	case op.Kind == store.Get && r.Status == store.NotFound && !p.mustHit:
		c.Misses++
	case refused(r.Status):
		c.Refused++
	case op.Kind == store.Delete:
		err = expectGone(0, op, r)
	default:
		err = expectOK(0, op, r)
	}
	return n, true, err
}

func (p *cachePlayer) replyMany(buf []byte, s *slot, c *Counts) (int, bool, error) {
	r := &p.result
	key, n, err := p.codec.ParseHit(buf, r)
	if n == 0 || err != nil {
		return n, false, err
	}
	if r.Status != store.OK {
		return n, false, unexpected(s.keys[0], r)
	}
	hit := len(s.keys) // at the end, all the rest have missed
	if key != nil {
		if hit, err = findHit(s.keys, s.passed, key); err != nil {
			return n, false, err
		}
	}
	if hit > s.passed && p.mustHit {
		return n, false, unexpected(s.keys[s.passed], &store.Result{Status: store.NotFound})
	}
	c.Misses += int64(hit - s.passed)
	if key == nil {
		c.Ops += int64(len(s.keys))
		return n, true, nil
	}
	c.Hits++
	s.passed = hit + 1
	return n, false, p.noise.check(key, s.ids[hit], r.Value, p.round.ValueSize)
}

// playConnect opens a connection for each get.
func (v *values) playConnect(ctx context.Context, r *round) (*Report, error) {
	codec := protocol.Codec{Syntax: r.Syntax, NoTokens: true}
	turns := make([]int, r.Conns)
	return r.act(ctx, v.target.timeout(), func(ctx context.Context, actor int) (Counts, error) {
		server := actor % len(v.target.Addrs)
		s, err := v.target.dial(ctx, server, codec)
		if err != nil {
			return Counts{}, err
		}
		defer s.close()
		turns[actor]++
		i := v.id(server, (turns[actor]*r.Conns+actor)%v.ranks)
		key := v.key(nil, i)
		result, err := s.do(ctx, store.Op{Key: key})
		switch {
		case err != nil:
			return Counts{}, err
		case result.Status == store.OK:
			return Counts{Ops: 1, Hits: 1}, v.noise.check(key, i, result.Value, r.ValueSize)
		case result.Status == store.NotFound:
			return Counts{Ops: 1, Misses: 1}, nil
		}
		return Counts{}, unexpected(key, &result)
	})
}
