package server

import (
	"github.com/memcas/memcas/internal/monitor"
	"github.com/memcas/memcas/protocol"
	"github.com/memcas/memcas/store"
)

// maxWorkerSize is the most buffer memory that a worker keeps for its next use.
const maxWorkerSize = 2 << 20

// A worker is the scratch memory for answering requests. A connection has one
// only while it is being served, so an idle one costs little.
type worker struct {
	protocol.Pipeline
	bookmark protocol.Session // the connection's session before the pipeline was decoded

	// submitted is the length of the pipeline's input while its batch is pending,
	// and until the state machine has taken the results. Otherwise it is zero.
	submitted int

	requestTimes *monitor.Stripe // nil until the first batch

	loans         []*store.Loan // loans[:borrowed] hold values for out
	borrowed      int
	borrowedBytes int

	out    protocol.Output
	slices [][]byte // out, ready to send
	unsent [][]byte // the end of slices that has not been sent yet
}

// beginSend puts all replies in unsent.
func (w *worker) beginSend() {
	w.slices = w.out.Slices(w.slices[:0])
	w.unsent = w.slices
}

// sent takes n bytes from the start of unsent.
func (w *worker) sent(n int) {
	for len(w.unsent) > 0 && n >= len(w.unsent[0]) {
		n -= len(w.unsent[0])
		w.unsent = w.unsent[1:]
	}
	if n > 0 {
		w.unsent[0] = w.unsent[0][n:]
	}
}

// valueBytes returns the length of the values that have been read since the last reset.
func (w *worker) valueBytes() int { return len(w.Batch.Values) + w.borrowedBytes }

// size returns the memory of the worker's own buffers.
func (w *worker) size() int { return cap(w.Batch.Values) + w.out.Cap() }

// reset readies the worker for another connection.
func (w *worker) reset() {
	for _, loan := range w.loans[:w.borrowed] {
		loan.Release()
	}
	w.borrowed, w.borrowedBytes = 0, 0
	if w.size() > maxWorkerSize {
		*w = worker{}
		return
	}
	w.out.Reset()
	clear(w.slices)
	w.unsent, w.submitted = nil, 0
	w.Clear()
	w.Batch.Reset()
}

// shrink drops large buffers, which must hold no replies.
func (w *worker) shrink() {
	if w.size() > allowance {
		w.Batch.Values, w.out = nil, protocol.Output{}
	}
}

func (s *Server) getWorker() *worker {
	if w, ok := s.workers.Get().(*worker); ok {
		return w
	}
	return new(worker)
}

func (s *Server) putWorker(w *worker) {
	w.reset()
	s.workers.Put(w)
}
