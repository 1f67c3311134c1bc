package server

import (
	"github.com/memcas/memcas/protocol"
	"github.com/memcas/memcas/store"
)

const (
	// maxBatch is the most operations that go to the store at once.
	maxBatch = 256
	// maxOutput is the length from which replies are sent before more are made.
	maxOutput = 256 << 10
	// maxBatches is how many batches run between two visits to the driver.
	maxBatches = 64
	// maxKept is the largest buffer that a worker keeps for its next use.
	maxKept = 2 << 20
)

// A worker is the scratch memory for answering requests. A connection has one
// only while it is being served, so an idle one costs little.
type worker struct {
	protocol.Pipeline
	out    protocol.Output
	slices [][]byte
}

// replies returns the bytes to send, which are valid until reset.
func (w *worker) replies() [][]byte {
	w.slices = w.out.Slices(w.slices[:0])
	return w.slices
}

func (w *worker) size() int { return cap(w.Batch.Values) + w.out.Cap() }

// reset readies the worker for another connection, once its replies are sent.
func (w *worker) reset() {
	if w.size() > maxKept {
		*w = worker{}
		return
	}
	w.out.Reset()
	clear(w.slices)
	w.Clear()
	w.Batch.Reset()
}

// A need is why the state machine stopped. In each case the driver first sends
// the replies that there are.
type need uint8

const (
	// needInput: call again when more bytes have come, or the waiter is due.
	needInput need = iota
	// needFlush: call again at once.
	needFlush
	// needGoroutine: the next request blocks, and this driver must not.
	needGoroutine
	// needRoom: call again when the budget has room for a large transfer.
	needRoom
	// needClose: hang up.
	needClose
)

// advance is the state machine: bytes to operations, operations to results,
// results to bytes. It answers the requests at the start of in, into w.out, and
// returns how many bytes they took. It does no I/O.
//
// Nothing that it has decoded outlives the call. When it cannot run a request
// yet, it leaves that request's bytes unused, so that a connection can change
// drivers, or wait, with nothing but its input.
func (c *conn) advance(w *worker, in []byte) (used int, next need) {
	enough := maxOutput
	if c.srv.budget.tight.Load() {
		enough = allowance / 2 // so that a slow reader keeps little
	}
	for range maxBatches {
		if c.listing != nil && !c.continueListing(&w.out) {
			return used, needFlush
		}
		bookmark := c.session
		w.Batch.Results = w.Batch.Results[:0]
		n := c.session.Decode(in[used:], &w.Pipeline, c.window)
		if n == 0 {
			size := c.upload(len(in) - used)
			if size >= allowance && c.session.Need() == 0 {
				size = max(size, longLine) // after one more read it would be too large to queue
			}
			if !c.reserve(size) {
				return used, needRoom
			}
			return used, needInput
		}

		next, whole := c.run(w, enough, len(in)-used-n)
		if !whole {
			c.session = bookmark
			done := len(w.Batch.Results)
			if done == 0 {
				return used, next
			}
			n = c.session.Decode(in[used:], &w.Pipeline, done)
		}
		used += n
		c.encode(w)
		switch {
		case !whole:
			return used, next
		case w.Then.Command != protocol.None && !c.execute(&w.Then, &w.out):
			return used, needClose
		case w.out.Len() >= enough || len(w.Batch.Values) >= enough:
			return used, needFlush
		case used == len(in) && c.listing == nil:
			return used, needInput
		}
	}
	return used, needFlush
}

// encode turns the results of the worker's pipeline into replies.
func (c *conn) encode(w *worker) {
	if n := c.session.Encode(&w.out, &w.Pipeline); n > 0 {
		c.metaCommands.Add(uint64(n))
	}
}

// run gives the pipeline's operations their results. If it stops short, or the
// request after them must wait, it says what is needed to go on. There are behind
// more bytes of input after the pipeline.
func (c *conn) run(w *worker, valueLimit, behind int) (next need, whole bool) {
	b, command := &w.Batch, w.Then.Command
	b.NoWait, b.ValueLimit = !c.mayBlock, valueLimit
	switch {
	case command != protocol.Wait:
	case !c.mayBlock:
		return needGoroutine, false
	case w.out.Len() > 0: // a write that blocks must not hold up the line
		return needFlush, false
	default:
		return c.await(w, behind)
	}

	if !c.do(b) {
		return needRoom, false
	}
	switch done := len(b.Results); {
	case done < len(b.Ops) && len(b.Values) >= b.ValueLimit:
		c.window = min(done+1, maxBatch) // decoding much further ahead would be wasted
		return needFlush, false
	case done < len(b.Ops), !c.mayBlock && blocks(command):
		return needGoroutine, false
	case command == protocol.ListKeys && !c.reserve(listingSize):
		return needRoom, false
	case done == c.window:
		c.window = min(2*c.window, maxBatch)
	}
	return needInput, true
}

// do runs the batch, unless it comes to a value that must wait for the budget.
func (c *conn) do(b *store.Batch) (ok bool) {
	for {
		b.ReadLimit = max(largeTransfer, c.held)
		if c.srv.store.Do(b); b.Unread == 0 {
			return true
		}
		if !c.reserve(b.Unread) {
			return false
		}
	}
}
