package cluster

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"
)

// requestTimeout bounds the wait for one command.
const requestTimeout = 4 * time.Second

var errTimeout = errors.New("no answer from a quorum in time")

type request struct {
	command command

	// This node's own request has done, with room for the one reply. Another node's
	// has from and serial, and is that node's to send again.
	done   chan reply
	from   *outbox
	serial uint64

	abandoned bool      // guarded by the queue's mu
	heldUntil time.Time // see holdBack
}

func newRequest(c command) *request { return &request{command: c, done: make(chan reply, 1)} }

func (r *request) answer(rep reply) {
	if r.from != nil {
		r.from.add(r.serial, rep)
	} else {
		r.done <- rep
	}
}

// A queue holds the commands that have not left this node. That is what tells
// "not applied" from "outcome unknown": a command that is still here when its
// time is up can be withdrawn.
type queue struct {
	ready chan struct{}

	mu      sync.Mutex
	waiting []*request
	closed  bool
}

func (q *queue) submit(c command, timeout time.Duration) reply {
	r := newRequest(c)
	q.push(r)
	timer := time.NewTimer(timeout)
	defer timer.Stop()
	select {
	case rep := <-r.done:
		return rep
	case <-timer.C:
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if i := slices.Index(q.waiting, r); i >= 0 {
		q.waiting = slices.Delete(q.waiting, i, i+1)
		return failure(refused, errTimeout)
	}
	r.abandoned = true
	return failure(unknown, errTimeout)
}

func (q *queue) push(requests ...*request) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed {
		answerAll(requests, failure(refused, errClosed))
		return
	}
	q.waiting = append(q.waiting, requests...)
	signal(q.ready)
}

// take removes the oldest requests, about as many as fit an entry.
func (q *queue) take() []*request {
	q.mu.Lock()
	defer q.mu.Unlock()
	n := 0
	for size := 0; n < len(q.waiting) && size < entryBytes; n++ {
		size += len(q.waiting[n].command)
	}
	taken := slices.Clone(q.waiting[:n])
	q.waiting = slices.Delete(q.waiting, 0, n)
	return taken
}

func (q *queue) len() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.waiting)
}

// settle answers requests that were taken, or puts them back if that is both safe
// and useful. It wakes the queue's reader for them only after a pause.
func (q *queue) settle(requests []*request, replyTo func(i int) reply) {
	var retry []*request
	for i, r := range requests {
		rep := replyTo(i)
		if rep.outcome == unknown && r.command.readOnly() {
			rep = reply{outcome: again}
		}
		if rep.outcome == again && r.from == nil {
			retry = append(retry, r)
		} else {
			r.answer(rep)
		}
	}
	if len(retry) > 0 {
		q.putBack(retry)
		time.AfterFunc(retryPause, func() { signal(q.ready) })
	}
}

func (q *queue) settleAll(requests []*request, rep reply) {
	q.settle(requests, func(int) reply { return rep })
}

// putBack returns requests that have not left this node, or have had no effect, to the front.
func (q *queue) putBack(requests []*request) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed {
		answerAll(requests, failure(refused, errClosed))
		return
	}
	q.waiting = append(slices.DeleteFunc(requests, func(r *request) bool { return r.abandoned }), q.waiting...)
}

// withdraw drops the requests of a follower that no longer waits for them.
func (q *queue) withdraw(from *outbox) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.waiting = slices.DeleteFunc(q.waiting, func(r *request) bool { return r.from == from })
}

// refuse answers all that wait.
func (q *queue) refuse(reason error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	answerAll(q.waiting, failure(refused, reason))
	q.waiting = nil
}

func (q *queue) close() {
	q.mu.Lock()
	q.closed = true
	q.mu.Unlock()
	q.refuse(errClosed)
}

// answerAll refuses requests that were never sent on. Another node's may yet
// succeed elsewhere.
func answerAll(requests []*request, refusal reply) {
	for _, r := range requests {
		if r.from != nil {
			r.answer(reply{outcome: again})
		} else {
			r.answer(refusal)
		}
	}
}

// partition splits requests into those that pass the test and the others.
func partition(requests []*request, test func(*request) bool) (yes, no []*request) {
	for _, r := range requests {
		if test(r) {
			yes = append(yes, r)
		} else {
			no = append(no, r)
		}
	}
	return yes, no
}

// signal wakes the reader of a channel with room for one.
func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
