package sim

import (
	"bytes"
	"time"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/memcas/memcas/internal/machine"
	"github.com/memcas/memcas/internal/raftnode"
	"github.com/memcas/memcas/internal/txn/txntest"
	"github.com/memcas/memcas/store"
)

// A ledger sees all that clients do and all that hosts apply, and checks it as it happens.
type ledger struct {
	world *world

	calls     []*call
	byCommand map[string]*call
	moments   int64 // orders calls, answers and commits, even within one instant

	log       []*raftpb.Entry // the committed entries, from index 2 on
	stampedAt map[entryID]time.Duration
	lastStamp stamp
	proposers map[uint64]*proposerRecord

	model        *txntest.Model
	highestToken uint64 // that a client has been given

	installs int // snapshots that followers have installed
}

type entryID struct{ index, term uint64 }

// A stamp is the replicated time in an entry, and the real time at which its leader read that.
type stamp struct{ replicated, real time.Duration }

// A proposerRecord is the plain form of the rule by which the machine drops copies.
type proposerRecord struct {
	run, confirmed uint64
	seen           map[uint64]bool
}

func newLedger(w *world) ledger {
	return ledger{
		world: w, model: txntest.New(), byCommand: map[string]*call{},
		stampedAt: map[entryID]time.Duration{}, proposers: map[uint64]*proposerRecord{},
	}
}

func (l *ledger) moment() int64 {
	l.moments++
	return l.moments
}

// written notes when entries are first seen, which is when their leader makes them.
func (l *ledger) written(entries []*raftpb.Entry) {
	for _, e := range entries {
		id := entryID{e.GetIndex(), e.GetTerm()}
		_, known := l.stampedAt[id]
		if !known {
			l.stampedAt[id] = l.world.now
		}
	}
}

// applied checks that all hosts apply the same entries.
func (l *ledger) applied(h *host, e *raftpb.Entry) {
	position := int(e.GetIndex() - 2)
	if position == len(l.log) {
		l.log = append(l.log, e)
		l.committed(e)
		return
	}
	first := l.log[position]
	if first.GetTerm() != e.GetTerm() || !bytes.Equal(first.GetData(), e.GetData()) {
		l.world.failf("two histories: %s applied an entry %d of term %d, and another host one of term %d",
			h.name, e.GetIndex(), e.GetTerm(), first.GetTerm())
	}
}

func (l *ledger) committed(e *raftpb.Entry) {
	w := l.world
	if e.GetType() == raftpb.EntryConfChange {
		var err error
		w.members, err = raftnode.EntryMembers(e)
		w.must(err)
		w.logf("entry %d: the members are %v", e.GetIndex(), w.members)
		return
	}
	if len(e.GetData()) == 0 {
		w.logf("entry %d: term %d begins", e.GetIndex(), e.GetTerm())
		return
	}
	var entry machine.Entry
	w.must(entry.Decode(e.GetData()))
	l.checkClock(e, stamp{entry.Now, l.stampedAt[entryID{e.GetIndex(), e.GetTerm()}]})
	l.model.Apply(nil, entry.Now, entry.Floor)
	for i := range entry.Proposals {
		p := &entry.Proposals[i]
		if l.isFresh(p) {
			l.applyToModel(e.GetIndex(), p)
		}
	}
	for _, h := range w.hosts {
		if h.node == nil {
			continue
		}
		for _, c := range h.calls {
			l.allowPresentState(c)
		}
	}
}

// checkClock makes sure that the replicated clock never runs ahead of real time.
func (l *ledger) checkClock(e *raftpb.Entry, now stamp) {
	moved, passed := now.replicated-l.lastStamp.replicated, now.real-l.lastStamp.real
	if moved < 0 || float64(moved) > float64(passed)*(1+l.world.clockDrift)+float64(time.Microsecond) {
		l.world.failf("entry %d moved the replicated clock by %v, while %v passed", e.GetIndex(), moved, passed)
	}
	l.lastStamp = now
}

func (l *ledger) isFresh(p *machine.Proposal) bool {
	if p.Node == 0 {
		return true
	}
	record := l.proposers[p.Node]
	if record == nil || p.Run > record.run {
		record = &proposerRecord{run: p.Run, seen: map[uint64]bool{}}
		l.proposers[p.Node] = record
		l.model.Disconnect(p.Node)
	}
	if p.Run < record.run {
		return false
	}
	record.confirmed = max(record.confirmed, p.Confirmed)
	fresh := p.Seq > record.confirmed && !record.seen[p.Seq]
	record.seen[p.Seq] = true
	return fresh
}

// checkToken makes sure that a new token is above all that clients had when the call began.
func (l *ledger) checkToken(c *call) {
	if c.result.Status != store.OK || c.op.Request.Session != 0 { // a session may repeat an old result
		return
	}
	writesValue := c.op.Kind == store.Set || c.op.Kind == store.Add || c.op.Kind == store.Incr
	if writesValue && c.result.Token <= c.tokenBefore {
		l.world.failf("tokens do not rise: %v, after token %d was given out", c, c.tokenBefore)
	}
	l.highestToken = max(l.highestToken, c.result.Token)
}
