package server

import (
	"github.com/memcas/memcas/internal/prefix"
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
)

// A need is why the state machine stopped. Except for needResults, the driver
// first sends the replies that there are.
type need uint8

const (
	// needInput: call again when more bytes have come, or the waiter is due.
	needInput need = iota
	// needFlush: call again at once.
	needFlush
	// needCommitLoop: the next request needs a disk or other nodes.
	needCommitLoop
	// needGoroutine: the next request blocks, or is not for this driver.
	needGoroutine
	// needRoom: call again when the budget has room for a large transfer.
	needRoom
	// needResults: the store has the worker's batch. Call again, with the same
	// worker and the same unused input, when the batch is complete.
	needResults
	// needClose: hang up.
	needClose
)

// advance is the state machine: bytes to operations, operations to results,
// results to bytes. It answers the requests at the start of in, into w.out, and
// returns how many bytes they took. It does no I/O.
//
// Only a pending batch outlives the call. When any other request cannot run yet,
// its bytes stay unused and are decoded again later. So a connection can change
// drivers, or wait, with nothing but its input.
func (c *conn) advance(w *worker, in []byte) (used int, next need) {
	if c.uploading() {
		return 0, needInput
	}
	outputLimit := maxOutput
	if c.srv.budget.tight.Load() {
		outputLimit = allowance / 2 // so that a slow reader keeps little
	}
	for range maxBatches {
		n := w.submitted
		if n == 0 {
			if c.listing != nil && !c.continueListing(&w.out) {
				return used, needFlush
			}
			w.bookmark = c.session
			c.guardBatch(w)
			w.Batch.Results, w.Batch.ValueLimit = w.Batch.Results[:0], outputLimit
			n = c.session.Decode(in[used:], &w.Pipeline, c.batchSize)
			if c.guard != nil {
				c.guard.limitRevalidation(w.Batch.Ops)
			}
		}
		if n == 0 {
			return used, c.expectInput(len(in) - used)
		}

		c.beginBatch(n)
		next, whole := c.run(w, len(in)-used-n)
		if next == needResults {
			w.submitted, c.timing.pending = n, true
			return used, next
		}
		if !whole {
			c.session = w.bookmark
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
		case w.out.Len() >= outputLimit || w.valueBytes() >= outputLimit:
			return used, needFlush
		case used == len(in) && c.listing == nil:
			return used, needInput
		}
	}
	return used, needFlush
}

// expectInput says what is needed to finish a request. Only its first have bytes are here.
func (c *conn) expectInput(have int) need {
	size := c.requestSize(have)
	if size >= allowance && c.session.Need() == 0 {
		size = max(size, longLine) // after one more read it would be too large to queue
	}
	if !c.reserve(size) {
		return needRoom
	}
	return needInput
}

// encode turns the results of the worker's pipeline into replies.
func (c *conn) encode(w *worker) {
	if n := c.session.Encode(&w.out, &w.Pipeline); n > 0 {
		c.metaCommands.Add(uint64(n))
	}
	c.endBatch(w)
}

// run gives the pipeline's operations their results. If it stops short, or the
// request after them must wait, it says what is needed to go on. behind is the
// number of bytes of input that follow the pipeline.
func (c *conn) run(w *worker, behind int) (next need, whole bool) {
	b, command := &w.Batch, w.Then.Command
	b.NoWait = c.driver == eventDriver
	if c.driver == commitDriver && w.submitted == 0 && !c.allPinned(b.Ops) {
		return needGoroutine, false
	}
	if w.submitted == 0 && (command == protocol.Wait || isAtTransaction(b)) {
		switch {
		case w.out.Len() > 0: // earlier replies must not wait with it
			return needFlush, false
		case command != protocol.Wait:
			w.shrink()
		case c.mayBlock():
			return c.await(w, behind)
		default:
			return needGoroutine, false
		}
	}

	if stop, ok := c.runBatch(w); !ok {
		return stop, false
	}
	switch done := len(b.Results); {
	case done < len(b.Ops) && w.valueBytes() >= b.ValueLimit:
		c.batchSize = min(done+1, maxBatch) // decoding much further ahead would be wasted
		return needFlush, false
	case done < len(b.Ops) && b.NoWait:
		return needCommitLoop, false
	case done < len(b.Ops): // It has stopped before a transaction that may wait.
		return needFlush, false
	case !c.mayBlock() && blocks(command):
		return needGoroutine, false
	case command == protocol.ListKeys && !c.reserve(listingSize):
		return needRoom, false
	case done == c.batchSize:
		c.batchSize = min(2*c.batchSize, maxBatch)
	}
	return needInput, true
}

func (c *conn) allPinned(ops []store.Op) bool {
	for i := range ops {
		if !c.srv.store.IsPinned(ops[i].Key) {
			return false
		}
	}
	return true
}

// isAtTransaction reports whether the next operation to run may be a transaction.
func isAtTransaction(b *store.Batch) bool {
	ops := b.Ops[len(b.Results):]
	return len(ops) > 0 && !ops[0].IsRead() && prefix.Has(ops[0].Key, store.TxnPrefix)
}

// runBatch runs the worker's batch, or goes on with one that was pending. It gives
// up if the batch is left pending, or comes to a value that must wait for the budget.
func (c *conn) runBatch(w *worker) (next need, ok bool) {
	b, waits := &w.Batch, w.Then.Command == protocol.Wait
	b.ReadLimit = maxCopied
	if c.upload != nil {
		c.commitUpload(b)
	}
	for {
		switch {
		case w.submitted > 0:
			w.submitted = 0
		case len(b.Results) > 0 && isAtTransaction(b): // earlier replies must not wait with it
			return needInput, true
		case b.NoWait || waits:
			c.srv.store.Do(b)
		case !c.submit(w):
			return needResults, false
		}
		switch {
		case b.Unread == 0:
			return needInput, true
		case !c.admitValue(w, !waits): // a command that waits may drop its result
			return needRoom, false
		case len(b.Results) == len(b.Ops) || w.valueBytes() >= b.ValueLimit:
			return needInput, true
		}
	}
}
