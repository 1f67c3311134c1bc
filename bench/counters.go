package bench

import (
	"bytes"
	"context"
	"strconv"

	"github.com/memcas/memcas/store"
)

// counterStart gives every counter ten digits, so that none has to grow.
const counterStart = 1_000_000_000

// counters is the data of the Incr and CAS workloads.
type counters struct {
	*dataset
	ledgers []*ledger // one for each player there has been
}

// A ledger sums up increments. If none is lost or doubled, each counter has
// handed out every number from its start to its end exactly once, so the
// ledgers of the players add up to the ledger that the final values imply.
type ledger struct {
	count   uint64
	sum     uint64 // of the numbers handed out, less counterStart, modulo 2^64
	unknown uint64 // increments that may or may not have happened
}

func (l *ledger) add(m *ledger) {
	l.count += m.count
	l.sum += m.sum
	l.unknown += m.unknown
}

func (c *counters) prepare(ctx context.Context) error {
	start := strconv.AppendUint(nil, counterStart, 10)
	return c.fill(ctx, c.ranks, func(_ id, op *store.Op) { op.Value = start })
}

func (c *counters) play(ctx context.Context, r *round) (*Report, error) {
	return c.pipeline(ctx, r, func(h hand) player {
		p := &counterPlayer{hand: h, data: c.dataset, byCAS: r.Workload == CAS}
		c.ledgers = append(c.ledgers, &p.ledger)
		return p
	})
}

func (c *counters) verify(ctx context.Context) error {
	byServer := make([]ledger, len(c.target.Addrs))
	err := c.onEachServer(ctx, func(server int, s *session) error {
		present := 0
		err := c.read(ctx, server, s, 1, func(key []byte, _ id, value []byte) error {
			number, err := parseCounter(key, value)
			n := number - counterStart
			byServer[server].add(&ledger{count: n, sum: (n + 1) / 2 * (n | 1)}) // 1+2+…+n, without overflow on the way
			present++
			return err
		})
		if err == nil && present < c.ranks {
			return s.blame(vanished(c.blank, "%d of %d counters have vanished", c.ranks-present, c.ranks))
		}
		return err
	})
	if err != nil {
		return err
	}
	var told, found ledger
	for _, l := range c.ledgers {
		told.add(l)
	}
	for i := range byServer {
		found.add(&byServer[i])
	}
	if err := checkCount(int64(found.count), int64(told.count), int64(told.unknown)); err != nil {
		return err
	}
	if told.unknown == 0 && found.sum != told.sum {
		return wrong("the numbers that increments returned are not those that the counters passed through")
	}
	return nil
}

// checkCount compares the updates that a server holds with those that it confirmed.
func checkCount(found, confirmed, unknown int64) error {
	switch {
	case found < confirmed:
		return wrong("%d of %d confirmed updates were lost", confirmed-found, confirmed)
	case found > confirmed+unknown:
		return wrong("%d updates were applied, but only %d confirmed", found, confirmed)
	}
	return nil
}

func parseCounter(key, value []byte) (uint64, error) {
	n, err := strconv.ParseUint(string(bytes.TrimRight(value, " ")), 10, 64)
	if err != nil {
		return 0, wrong("key %s holds %.40q, not a number", key, value)
	}
	return n, nil
}

// A counterPlayer raises counters by one. By cas, a slot goes from gets to cas,
// and on a conflict back to gets of the same key.
type counterPlayer struct {
	hand
	ledger
	data  *dataset
	byCAS bool
}

func (p *counterPlayer) request(dst []byte, s *slot) ([]byte, int, error) {
	op := &s.op
	if !s.underway {
		op.Key = p.data.key(op.Key, p.data.id(s.server, int(p.picker.pick(p.random))))
		op.Kind, op.Delta = store.Incr, 1
		if p.byCAS {
			op.Kind = store.Get
		}
	}
	codec := p.codec
	codec.NoTokens = op.Kind != store.Get
	dst, err := codec.AppendRequest(dst, op)
	return dst, 1, err
}

func (p *counterPlayer) reply(buf []byte, s *slot, c *Counts) (int, bool, error) {
	op, r := &s.op, &p.result
	n, err := p.codec.ParseReply(buf, op, r)
	if n == 0 || err != nil {
		return n, false, err
	}
	c.Ops++
	op.Mode, s.underway = 0, false
	switch {
	case r.Status == store.OK && op.Kind == store.Get:
		s.number, err = parseCounter(op.Key, r.Value)
		s.number++
		op.Kind, op.Mode, op.Token, op.Value = store.Set, store.IfToken, r.Token, strconv.AppendUint(op.Value[:0], s.number, 10)
		s.underway = true
	case r.Status == store.OK:
		if op.Kind == store.Incr {
			s.number = r.Number
		}
		p.count++
		p.sum += s.number - counterStart
	case r.Status == store.Conflict && op.Kind == store.Set:
		c.Retries++
		op.Kind, s.underway = store.Get, true
	case refused(r.Status):
		c.Refused++
		if r.Status == store.Unknown {
			p.unknown++
		}
	default:
		err = unexpected(op.Key, r)
	}
	return n, true, err
}
