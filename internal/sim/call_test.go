package sim

import (
	"fmt"
	"slices"
	"time"

	"github.com/memcas/memcas/internal/machine"
	"github.com/memcas/memcas/internal/raftnode"
	"github.com/memcas/memcas/store"
)

// A call is one operation of a client, and what became of it.
type call struct {
	number int
	host   *host
	op     store.Op
	then   func(*call) // if not nil, it runs after the answer

	result      store.Result   // Unknown until it is answered
	allowed     []store.Result // by the model
	failed      bool           // the node gave up, and the result says only whether it may have applied
	open        bool
	tokenBefore uint64

	calledAt, answeredAt      time.Duration
	called, answered, applied int64 // moments; applied is zero unless it ran in a committed entry
}

var kindNames = map[store.Kind]string{
	store.Get: "get", store.Set: "set", store.Add: "add", store.Delete: "delete", store.Incr: "incr",
	store.Decr: "decr", store.Replace: "replace",
	store.Txn: "txn", store.Detach: "detach",
}

func (c *call) String() string {
	return fmt.Sprintf("call %d on %s from %v to %v, %s %s %.20q (mode %d, token %d): %v, value %.80q, number %d, token %d",
		c.number, c.host.name, c.calledAt, c.answeredAt, kindNames[c.op.Kind], c.op.Key, c.op.Value, c.op.Mode, c.op.Token,
		c.result.Status, c.result.Value, c.result.Number, c.result.Token)
}

// hasOutcome reports whether the client was told what the operation did.
func (c *call) hasOutcome() bool {
	return c.result.Status != store.Unknown && !c.failed
}

func (c *call) isRead() bool { return c.op.IsRead() && c.op.Request.Session == 0 }

// call submits an operation to a running host.
func (h *host) call(op store.Op, then func(*call)) *call {
	w, l := h.world, &h.world.ledger
	c := &call{
		number: len(l.calls) + 1, host: h, op: op, then: then, open: true, result: store.Result{Status: store.Unknown},
		calledAt: w.now, called: l.moment(), tokenBefore: l.highestToken,
	}
	c.op.Initial = uint64(c.number) // unused by these operations, so it can tell them apart in the log
	batch := &store.Batch{Ops: []store.Op{c.op}}
	command, _ := machine.AppendOps(nil, batch, settings.MaxValue)
	l.calls = append(l.calls, c)
	l.byCommand[string(command)] = c
	h.calls = append(h.calls, c)
	l.allowPresentState(c)
	h.run(func() {
		// A lone node also reads in the middle of an entry, but the model knows no such state.
		if !h.inJob || len(h.node.Members()) > 1 {
			h.node.ReadAlone(batch, h.now())
		}
		if len(batch.Results) > 0 {
			c.answer(batch.Results[0])
			return
		}
		reported := false
		for _, wait := range []time.Duration{time.Second, 2500 * ms, 3500 * ms} {
			h.after(wait, func() { reported = reported || c.open && h.status().Problem != nil })
		}
		r := &raftnode.Request{Batch: batch}
		r.Done = func() {
			c.failed = r.Err != nil
			timedOut := c.failed && w.now-max(c.calledAt, h.pausedUntil) > 3500*ms // a paused process can report nothing
			if timedOut && !reported && h.status().Problem == nil {
				w.failf("a call failed with %q, and its node reported no problem: %v", r.Err, c)
			}
			c.answer(batch.Results[0])
		}
		h.node.Submit(h.now(), r)
	})
	return c
}

func (c *call) answer(result store.Result) {
	w := c.host.world
	if !c.open {
		w.failf("answered twice: %v", c)
	}
	c.result = result
	c.host.calls = slices.DeleteFunc(c.host.calls, func(other *call) bool { return other == c })
	c.end()
	if c.hasOutcome() && !c.isRead() && c.applied == 0 {
		w.failf("answered, but not committed: %v", c)
	}
	c.checkNotApplied()
	w.ledger.checkToken(c)
	c.checkAgainstModel()
}

// end closes a call that has its answer, or whose host has crashed.
func (c *call) end() {
	w := c.host.world
	c.open, c.answeredAt, c.answered = false, w.now, w.ledger.moment()
	if w.verbose {
		w.logf("%v", c)
	}
	if c.then != nil {
		w.after(0, func() { c.then(c) })
	}
}

// apply notes that the call has run in a committed entry.
func (c *call) apply(index uint64) {
	w := c.host.world
	if c.applied != 0 {
		w.failf("applied a second time, in entry %d: %v", index, c)
	}
	c.applied = w.ledger.moment()
	c.checkNotApplied()
}

func (c *call) checkNotApplied() {
	if c.failed && c.result.Status == store.Unavailable && c.applied != 0 && !c.isRead() {
		c.host.world.failf(`"not applied" was applied: %v`, c)
	}
}

// do runs an operation to its end.
func (h *host) do(op store.Op) *call {
	c := h.call(op, nil)
	for c.open {
		h.world.runFor(ms)
	}
	return c
}
