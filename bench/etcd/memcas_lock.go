package main

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/memcas/memcas/bench/internal/driver"
	"github.com/memcas/memcas/bench/internal/txnload"
	"github.com/memcas/memcas/internal/txn"
	"github.com/memcas/memcas/protocol"
	"github.com/memcas/memcas/store"
)

// lease is long enough that no lock expires during a row.
const lease = time.Minute

var (
	lockKey    = []byte("pin:lock")
	lockHolder = []byte("lease ABCDEFGHIJKLMNOPQRSTUVWXYZ 0000000000000000 bench")
	metaCodec  = protocol.Codec{Syntax: protocol.MetaSyntax}
)

var errStillLocked = driver.Wrong("the lock is still held after all have released it")

// A fence checks that each grant of a lock has a higher token than the last.
type fence struct {
	mu   sync.Mutex // guards last
	last uint64
}

func (f *fence) check(token uint64) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if token <= f.last {
		return driver.Wrong("the lock's fencing token went from %d to %d", f.last, token)
	}
	f.last = token
	return nil
}

// memcasLock is the workload in which clients lock and at once unlock. They lock as
// client.Mutex of the server's own release does, and unlock by a delete with the token.
type memcasLock struct {
	transactions bool
	fence        fence
}

func newMemcasLock() workload { return new(memcasLock) }

func (l *memcasLock) Prepare(ctx context.Context, conn *driver.Conn) (err error) {
	l.transactions, err = txnload.Supported(ctx, conn)
	return err
}

func (l *memcasLock) Script(int) driver.Script {
	if l.transactions {
		return &txnLocker{fence: &l.fence}
	}
	return &metaLocker{fence: &l.fence}
}

func (l *memcasLock) Verify(ctx context.Context, conn *driver.Conn) error {
	r, err := driver.Session{Conn: conn, Codec: textCodec}.Do(ctx, store.Op{Key: lockKey})
	if err == nil && r.Status != store.NotFound {
		return errStillLocked
	}
	return err
}

// A metaLocker locks as release 0.1.0 does, by an add with the flag W.
type metaLocker struct {
	fence *fence
	op    store.Op
	token uint64 // zero unless it holds the lock
}

func (m *metaLocker) Underway() bool { return m.token != 0 }

func (m *metaLocker) Request(dst []byte) (out []byte, ops int, err error) {
	if m.token == 0 {
		m.op = store.Op{Kind: store.Add, Key: lockKey, Value: lockHolder, TTL: lease}
		dst, err = protocol.AppendWait(dst, &m.op, timeout)
		return dst, 1, err
	}
	m.op = unlockOp(m.token)
	dst, err = metaCodec.AppendRequest(dst, &m.op)
	return dst, 0, err
}

func (m *metaLocker) Reply(buf []byte, c *driver.Counts) (int, bool, error) {
	var r store.Result
	n, err := parseOK(metaCodec, buf, &m.op, &r)
	switch {
	case n == 0 || err != nil:
		return n, false, err
	case m.token == 0:
		m.token = r.Token
		return n, true, m.fence.check(m.token)
	}
	m.token = 0
	return counted(c, n, nil)
}

func unlockOp(token uint64) store.Op {
	return store.Op{Kind: store.Delete, Mode: store.IfToken, Key: lockKey, Token: token}
}

// A txnLocker locks by a transaction that waits.
type txnLocker struct {
	fence  *fence
	sender txnload.Sender
	token  uint64 // zero unless it holds the lock
}

var lockTxn = txn.Txn{Steps: []txn.Step{{Op: txn.Add, Key: lockKey, Value: lockHolder, TTL: lease}}, Wait: timeout}

func (t *txnLocker) Underway() bool { return t.token != 0 }

func (t *txnLocker) Request(dst []byte) (out []byte, ops int, err error) {
	if t.token == 0 {
		dst, err = t.sender.AppendTxn(dst, &lockTxn)
		return dst, 1, err
	}
	dst, err = t.sender.AppendOp(dst, unlockOp(t.token))
	return dst, 0, err
}

func (t *txnLocker) Reply(buf []byte, c *driver.Counts) (int, bool, error) {
	if t.token != 0 {
		r, n, err := t.sender.ParseResult(buf)
		if n == 0 || err != nil {
			return n, false, err
		}
		if r.Status != store.OK {
			return n, false, unexpectedReply(buf[:n])
		}
		t.token = 0
		return counted(c, n, nil)
	}
	receipt, n, err := t.sender.ParseReceipt(buf)
	if n == 0 || err != nil {
		return n, false, err
	}
	if len(receipt.Results) != 1 {
		return n, false, txnload.Failure("locking", receipt)
	}
	t.token = receipt.Results[0].Token
	return n, true, t.fence.check(t.token)
}

// countLockCommits lines up waiters behind a holder, and counts the entries of the
// log while the lock passes through them. Nobody joins the line again, so the count
// has only the releases and the grants.
func countLockCommits(ctx context.Context, p *participant) ([]figure, error) {
	const waiters = 48
	const timeToQueue = 300 * time.Millisecond // for the waiters to reach the log, on every node
	g := p.group
	holder := p.data.Script(0)
	if _, err := g.control.Step(ctx, holder); err != nil {
		return nil, err
	}
	var line errgroup.Group
	for i := range waiters {
		conn, err := g.dial(ctx, i)
		if err != nil {
			return nil, err
		}
		defer conn.Close()
		waiter := p.data.Script(i)
		line.Go(func() error {
			if _, err := conn.Step(ctx, waiter); err != nil {
				return err
			}
			_, err := conn.Step(ctx, waiter)
			return err
		})
	}
	driver.Sleep(ctx, timeToQueue)
	before, err := g.logStats(ctx)
	if err != nil {
		return nil, err
	}
	if _, err := g.control.Step(ctx, holder); err != nil {
		return nil, err
	}
	if err := line.Wait(); err != nil {
		return nil, err
	}
	after, err := g.logStats(ctx)
	const lastRelease = 1 // It hands over to nobody.
	return []figure{{commits, (after.applied - before.applied - lastRelease) / waiters}}, err
}
