package sim

import (
	"bytes"
	"slices"

	"github.com/memcas/memcas/internal/machine"
	"github.com/memcas/memcas/internal/txn/txntest"
	"github.com/memcas/memcas/store"
)

// The plain model of transactions runs the calls in the order of the committed log,
// each once. Every answer that a client gets must be one that the model gives:
// for a write, when it is committed, and for a read, at some time while it is open.

// runInModel runs one operation at the model's present time.
func (l *ledger) runInModel(op store.Op, origin uint64) store.Result {
	b := store.Batch{Ops: []store.Op{op}, Origin: origin}
	l.model.Apply(&b, 0, 0)
	return b.Results[0]
}

// applyToModel runs a proposal that is not a copy. It is a client's call, a restore, or a node's Disconnect.
func (l *ledger) applyToModel(index uint64, p *machine.Proposal) {
	c := l.byCommand[string(p.Command)]
	if c != nil {
		c.apply(index)
		c.allowed = []store.Result{l.runInModel(c.op, p.Node)}
		return
	}
	if bytes.Equal(p.Command, machine.Restore(true, 0)) {
		return // no backup has been staged, so it is refused
	}
	origins := []uint64{0}
	for _, h := range l.world.hosts {
		origins = append(origins, h.id)
	}
	i := slices.IndexFunc(origins, func(id uint64) bool { return bytes.Equal(p.Command, machine.Disconnect(id)) })
	if i < 0 {
		l.world.failf("entry %d has a command that nobody gave: %x", index, p.Command)
	}
	l.world.logf("entry %d: the waiters of node %d are passed over", index, origins[i])
	l.model.Disconnect(origins[i])
}

// allowPresentState lets a read that is open give the state that the model has now.
func (l *ledger) allowPresentState(c *call) {
	if c.isRead() && c.applied == 0 {
		c.allowed = append(c.allowed, l.runInModel(c.op, 0))
	}
}

func (c *call) checkAgainstModel() {
	agrees := func(want store.Result) bool { return txntest.Agree(&c.op, c.result, want) }
	if c.hasOutcome() && !slices.ContainsFunc(c.allowed, agrees) {
		last := c.allowed[len(c.allowed)-1]
		c.host.world.failf("%v\nbut the model gives: %v, value %q, number %d, token %d", c, last.Status, last.Value, last.Number, last.Token)
	}
}

// checkStateAgainstModel compares a host that has applied the whole log with the model:
// its keys, and what has become of every transaction.
func (h *host) checkStateAgainstModel() {
	w, replica := h.world, h.machine.Replica()
	w.must(w.ledger.model.Compare(replica))
	for _, c := range w.ledger.calls {
		if c.op.Kind != store.Txn {
			continue
		}
		got, _ := replica.Decided(&c.op, "")
		want, _ := w.ledger.model.Decided(&c.op, "")
		if !txntest.Agree(&c.op, got, want) {
			w.failf("%v\nis now %v, %q on %s, but in the model %v, %q", c, got.Status, got.Value, h.name, want.Status, want.Value)
		}
	}
}
