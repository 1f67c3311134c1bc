package bench

import (
	"bytes"
	"context"
	"strconv"

	"github.com/memcas/memcas/bench/internal/driver"
	"github.com/memcas/memcas/bench/internal/keys"
	"github.com/memcas/memcas/store"
)

// counterStart gives every counter ten digits, so that none has to grow.
const counterStart = 1_000_000_000

// counters is the data of the Incr and CAS workloads.
type counters struct {
	*dataset
	ledgers []*ledger // one for each event loop of each round
}

// A ledger sums up increments. If none is lost or doubled, each counter has
// handed out every number from its start to its end exactly once, so the
// ledgers of the event loops add up to the ledger that the final values imply.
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
	return c.fill(ctx, c.ranks, func(_ keys.ID, op *store.Op) { op.Value = start })
}

func (c *counters) play(ctx context.Context, r *round) (*driver.Result, error) {
	workers := r.newWorkers(c.ranks)
	first := len(c.ledgers)
	for range workers {
		c.ledgers = append(c.ledgers, new(ledger))
	}
	return r.runScripts(ctx, c.target, func(at position) driver.Script {
		return &counterScript{workerState: workers[at.loop], ledger: c.ledgers[first+at.loop], data: c.dataset, server: at.server, byCAS: r.Workload == CAS}
	})
}

func (c *counters) verify(ctx context.Context) error {
	byServer := make([]ledger, len(c.target.Addrs))
	err := c.onEachServer(ctx, func(server int, s driver.Session) error {
		present := 0
		err := c.read(ctx, server, s, 1, func(key []byte, _ keys.ID, value []byte) error {
			number, err := parseCounter(key, value)
			n := number - counterStart
			byServer[server].add(&ledger{count: n, sum: (n + 1) / 2 * (n | 1)}) // 1+2+…+n, without overflow on the way
			present++
			return err
		})
		if err == nil && present < c.ranks {
			return s.Annotate(vanished(c.Key(nil, 0), "%d of %d counters have vanished", c.ranks-present, c.ranks))
		}
		return err
	})
	if err != nil {
		return err
	}
	var confirmed, found ledger
	for _, l := range c.ledgers {
		confirmed.add(l)
	}
	for i := range byServer {
		found.add(&byServer[i])
	}
	if err := driver.CheckCount(int64(found.count), int64(confirmed.count), int64(confirmed.unknown)); err != nil {
		return err
	}
	if confirmed.unknown == 0 && found.sum != confirmed.sum {
		return driver.Wrong("the numbers that increments returned are not those that the counters passed through")
	}
	return nil
}

func parseCounter(key, value []byte) (uint64, error) {
	n, err := strconv.ParseUint(string(bytes.TrimRight(value, " ")), 10, 64)
	if err != nil {
		return 0, driver.Wrong("key %s holds %.40q, not a number", key, value)
	}
	return n, nil
}

// A counterScript raises counters by one. With cas, it goes from gets to cas, and
// after a conflict back to gets of the same key.
type counterScript struct {
	*workerState
	*ledger
	data   *dataset
	server int
	byCAS  bool

	op       store.Op
	underway bool   // op is the next step of a gets/cas loop
	number   uint64 // that the counter gets
}

func (s *counterScript) Request(dst []byte) ([]byte, int, error) {
	op := &s.op
	if !s.underway {
		op.Key = s.data.Key(op.Key, s.data.id(s.server, s.pickRank()))
		op.Kind = store.Incr
		op.Delta = 1
		if s.byCAS {
			op.Kind = store.Get
		}
	}
	codec := s.codec
	codec.NoTokens = op.Kind != store.Get
	dst, err := codec.AppendRequest(dst, op)
	return dst, 1, err
}

func (s *counterScript) Reply(buf []byte, c *Counts) (int, bool, error) {
	op, r := &s.op, &s.result
	n, err := s.codec.ParseReply(buf, op, r)
	if n == 0 || err != nil {
		return n, false, err
	}
	c.Ops++
	op.Mode = 0
	s.underway = false
	switch {
	case r.Status == store.OK && op.Kind == store.Get:
		s.number, err = parseCounter(op.Key, r.Value)
		s.number++
		op.Kind = store.Set
		op.Mode = store.IfToken
		op.Token = r.Token
		op.Value = strconv.AppendUint(op.Value[:0], s.number, 10)
		s.underway = true
	case r.Status == store.OK:
		if op.Kind == store.Incr {
			s.number = r.Number
		}
		s.count++
		s.sum += s.number - counterStart
	case r.Status == store.Conflict && op.Kind == store.Set:
		c.Retries++
		op.Kind = store.Get
		s.underway = true
	case refused(r.Status):
		c.Refused++
		if r.Status == store.Unknown {
			s.unknown++
		}
	default:
		err = unexpected(op.Key, r)
	}
	return n, true, err
}
