package cluster

import (
	"context"
	"log/slog"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/memcas/memcas/store"
)

func TestWaitersRetryFollowsTheRelease(t *testing.T) {
	g := &group{machine: testMachine(t, 1<<20)}
	asRequest := func(op store.Op) *request {
		c, _ := opsCommand(0, []store.Op{op}, 1, 1)
		return newRequest(c)
	}
	first, again := lease(0), lease(0)
	again.Mode = store.Uncounted
	try, retry, release := asRequest(first), asRequest(again), asRequest(del("pin:lock"))
	passes := func(why string, in []*request, want ...*request) {
		t.Helper()
		if got, _ := g.holdBack(in); !slices.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", why, got, want)
		}
	}
	passes("a free lock", []*request{retry}, retry)
	apply(g.machine, (&entry{term: 1, commands: [][]byte{try.command}}).encode())
	passes("a first try", []*request{try}, try)
	passes("with the release", []*request{retry, release}, release, retry)
	retry.heldUntil = time.Now().Add(time.Hour)
	passes("alone", []*request{retry})
	retry.heldUntil = time.Now().Add(-time.Millisecond)
	passes("held for long enough", g.queue.take(), retry)
}

func TestQueueTellsNotAppliedFromUnknown(t *testing.T) {
	q := queue{ready: make(chan struct{}, 1)}
	if r := q.submit(command{cmdWrite}, 0); r.outcome != refused || q.len() != 0 {
		t.Errorf("a command that never left: %v, and %d are queued", r.err(), q.len())
	}
	write, read := newRequest(command{cmdWrite}), newRequest(command{cmdRead})
	q.settleAll([]*request{write, read}, failure(unknown, errLeaderLost))
	if r := <-write.done; r.outcome != unknown || !slices.Equal(q.take(), []*request{read}) {
		t.Errorf("a write gave %v, or was queued again, or a read was not", r.err())
	}
}

// Raft panics at an error from storing its term.
func TestTermWaitsForTheDisk(t *testing.T) {
	stopping, stop := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer stop()
	f := folder{cfg: &Config{Logger: slog.New(slog.DiscardHandler)}}
	logs, err := f.openLog(stopping, filepath.Join(t.TempDir(), logFile), false)
	must(t, err)
	must(t, logs.Close()) // so that every write fails
	if err := logs.SetUint64(termKey, 5); err != nil || stopping.Err() == nil {
		t.Errorf("it returned %v, with the node still running: %v", err, stopping.Err() == nil)
	}
	wantError(t, logs.SetUint64(voteTermKey, 5), errClosed.Error())
}
