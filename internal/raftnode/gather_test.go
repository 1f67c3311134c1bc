package raftnode

import (
	"fmt"
	"testing"
	"time"

	"github.com/memcas/memcas/internal/txn"
	"github.com/memcas/memcas/store"
)

func TestWaiterThatJoinsALineSharesTheNextSync(t *testing.T) {
	n := mustStart(t, 1, founded(voters(1)))
	var now time.Duration
	syncs := func() (count int) {
		for n.Poll(new(Output)); n.BeginWrite(now) != nil; n.Poll(new(Output)) {
			n.EndWrite(now, nil)
			count++
		}
		return count
	}
	for !n.leading {
		now += tickInterval
		n.Tick(now)
		syncs()
	}
	syncs()
	lock := txn.Txn{Wait: time.Hour, Steps: []txn.Step{{Op: txn.Add, Key: []byte("pin:lock")}}}
	lockers := 0
	submit := func(op store.Op) *store.Batch {
		b := &store.Batch{Ops: []store.Op{op}}
		n.Submit(now, &Request{Batch: b})
		return b
	}
	submitLock := func() *store.Batch {
		lockers++
		return submit(store.Op{Kind: store.Txn, Key: fmt.Append(nil, store.TxnPrefix, lockers), Value: lock.AppendForm(nil)})
	}
	want := func(what string, b *store.Batch, wantSyncs, wantResults int) {
		t.Helper()
		if count := syncs(); count != wantSyncs || len(b.Results) != wantResults {
			t.Fatalf("%s: %d syncs and %d results, want %d and %d", what, count, len(b.Results), wantSyncs, wantResults)
		}
	}

	want("the holder", submitLock(), 1, 1)
	want("the first waiter", submitLock(), 1, 1)
	second := submitLock()
	want("the second waiter", second, 0, 0)
	submit(store.Op{Kind: store.Set, Key: []byte("pin:data")})
	want("the second waiter, with another write", second, 1, 1)

	third := submitLock()
	want("the third waiter", third, 0, 0)
	now = n.nextTick()
	n.Tick(now)
	want("the third waiter, at the next tick", third, 1, 1)
}
