package client

import (
	"context"
	"errors"
	"time"

	"github.com/memcas/memcas/client/internal/placement"
	"github.com/memcas/memcas/internal/txn"
)

// TxnJSON is [Client.Txn] for a transaction in the JSON that other languages send,
// with full keys and an optional "wait". It returns the receipt as JSON, also
// together with a [*StepError]. Bad JSON gives [ErrInvalid].
func (c *Client) TxnJSON(ctx context.Context, body []byte) (receipt []byte, err error) {
	t, err := txn.Parse(body)
	var steps []Step
	if err == nil {
		steps = c.stepsOf(t)
	}
	defer c.trace(&ctx, "transaction", firstOf(steps).key).end(&err)
	if err != nil {
		return nil, invalid("%v", err)
	}
	if t.Wait > 0 {
		ctx = withMode(ctx, persistent)
	}
	if err := c.checkSteps(ctx, steps); err != nil {
		return nil, err
	}
	if err := takeOverQueues(ctx, steps); err != nil && !errors.Is(err, ErrBadValue) { // the receipt reports that one
		return nil, err
	}
	for left := t.Wait; ; {
		start := time.Now()
		t.Wait = min(left, placement.LongestSafeWait)
		left -= t.Wait
		_, receipt, err = c.exchange(ctx, steps, *t)
		if left == 0 || !timedOut(err, start, t.Wait) {
			return receipt, err
		}
	}
}

func (c *core) stepsOf(t *txn.Txn) []Step {
	steps := make([]Step, len(t.Steps))
	for i, wire := range t.Steps {
		steps[i] = Step{key: string(wire.Key), wire: wire}
		if wire.Op == txn.Put || wire.Op == txn.Take {
			steps[i].queue = &Queue{c: c, key: steps[i].key}
		}
	}
	return steps
}
