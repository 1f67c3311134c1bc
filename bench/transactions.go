package bench

import (
	"context"

	"github.com/memcas/memcas/bench/internal/driver"
	"github.com/memcas/memcas/bench/internal/txnload"
	"github.com/memcas/memcas/protocol"
)

// transactions is the data of the Purchase and Queue workloads. All servers of the
// target must be one cluster, and the first prepares and checks the data.
type transactions struct {
	target *Target
	work   interface {
		Prepare(context.Context, *driver.Conn) error
		Script(conn int) driver.Script
		Verify(context.Context, *driver.Conn) error
		CleanUp(context.Context, *driver.Conn) error
	}
	hasKeys bool // a key may exist
}

func newTransactions(t *Target, l *Load) *transactions {
	if l.Workload == Purchase {
		return &transactions{target: t, work: txnload.NewPurchase(l.fullPrefix())}
	}
	queue := txnload.NewQueue(l.fullPrefix())
	queue.Waiting, queue.Delayed = l.Waiting, l.Delayed
	return &transactions{target: t, work: queue}
}

func (t *transactions) onFirstServer(ctx context.Context, f func(context.Context, *driver.Conn) error) error {
	session, err := t.target.dial(ctx, 0, protocol.Codec{})
	if err != nil {
		return err
	}
	defer session.Close()
	t.hasKeys = true
	return f(ctx, session.Conn)
}

func (t *transactions) prepare(ctx context.Context) error {
	return t.onFirstServer(ctx, t.work.Prepare)
}

func (t *transactions) play(ctx context.Context, r *round) (*driver.Result, error) {
	return r.runScripts(ctx, t.target, func(at position) driver.Script { return t.work.Script(at.conn) })
}

func (t *transactions) verify(ctx context.Context) error {
	return t.onFirstServer(ctx, t.work.Verify)
}

func (t *transactions) cleanUp(ctx context.Context) error {
	if !t.hasKeys {
		return nil
	}
	return t.onFirstServer(ctx, t.work.CleanUp)
}
