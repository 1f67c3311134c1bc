package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/memcas/memcas/client/internal/errs"
	"github.com/memcas/memcas/client/internal/placement"
	"github.com/memcas/memcas/internal/txn"
	"github.com/memcas/memcas/store"
)

// Txn runs steps in order, all or nothing, and exactly once. It returns a result
// for each step. If a step fails, none has happened, and the error is a [*StepError].
//
// Steps come from functions such as [AddStep], and from the recipes, such as
// [Stock.TakeStep] and [Queue.PutStep]. Their keys must be pinned, and on one
// server or cluster; see [Client.Group]. It needs memcas.
func (c *Client) Txn(ctx context.Context, steps ...Step) ([]Result, error) {
	return c.txn(ctx, steps, false)
}

// TxnWait is like [Client.Txn], but waits until all steps can succeed or ctx ends.
func (c *Client) TxnWait(ctx context.Context, steps ...Step) ([]Result, error) {
	return c.txn(ctx, steps, true)
}

func (c *Client) txn(ctx context.Context, steps []Step, wait bool) (_ []Result, err error) {
	resolved := make([]Step, len(steps))
	for i, step := range steps {
		if step.isName {
			step.key = c.Key(step.key)
		}
		resolved[i] = step
	}
	defer c.trace(&ctx, "transaction", firstOf(resolved).key).end(&err)
	if wait {
		return c.transactWaiting(ctx, resolved, waitPolicy{})
	}
	return c.transact(ctx, resolved...)
}

// A Result is what one step of a transaction gives. Each step's description says
// which fields it sets.
type Result struct {
	Item                   // the step's key; a step that writes a value sets Token
	TTL      time.Duration // what a key that was read has left, or Forever
	Number   uint64        // a counter after the step
	ID       uint64        // of a message that was put
	Messages []*Message    // that were taken
}

// A StepError says which step made a transaction fail, and why.
type StepError struct {
	Step int // counted from 0
	Key  string
	Err  error // such as ErrNotStored or ErrSoldOut

	// RetryAfter is, with ErrLimited, the time until the bucket has enough tokens.
	RetryAfter time.Duration

	reason txn.Reason
}

// Error names the step, its key and the reason.
func (e *StepError) Error() string { return fmt.Sprintf("step %d, on %q: %v", e.Step, e.Key, e.Err) }

// Unwrap returns e.Err.
func (e *StepError) Unwrap() error { return e.Err }

// meanings translates the reasons for which a step fails.
type meanings map[txn.Reason]error

var usualMeanings = meanings{
	txn.Conflict: ErrCASConflict, txn.Exists: ErrNotStored, txn.NotFound: ErrCacheMiss,
	txn.OutOfRange: ErrOutOfRange, txn.NotNumber: ErrNotNumber, txn.Full: ErrFull, txn.Empty: ErrEmpty,
	txn.Limited: ErrLimited, txn.NoMemory: ErrNoMemory, txn.TooLarge: ErrTooLarge, txn.WrongType: ErrBadValue,
}

// withoutStep drops the step's number from an error, for a call whose user wrote no steps.
func withoutStep(err error) error {
	if failure, ok := err.(*StepError); ok { //nolint:errorlint // a wrapped one has more to say
		return failure.Err
	}
	return err
}

// step runs a transaction of one step.
func (c *core) step(ctx context.Context, step Step) (Result, error) {
	results, err := c.transact(ctx, step)
	return firstOf(results), withoutStep(err)
}

// transact runs steps that have their full keys, and does not wait.
func (c *core) transact(ctx context.Context, steps ...Step) ([]Result, error) {
	return c.transactFor(ctx, steps, 0)
}

// transactFor runs steps, which may wait on the server for the given time.
func (c *core) transactFor(ctx context.Context, steps []Step, wait time.Duration) ([]Result, error) {
	if err := c.checkSteps(ctx, steps); err != nil {
		return nil, err
	}
	for again := true; ; again = false {
		for i := range steps {
			if q := steps[i].queue; q != nil {
				if err := q.takeOver(ctx); err != nil {
					return nil, err
				}
			}
		}
		results, err := c.submit(ctx, steps, wait)
		failure, failed := errors.AsType[*StepError](err)
		if !again || !failed || failure.reason != txn.WrongType || steps[failure.Step].queue == nil {
			return results, err
		}
		c.takenOver.forget(failure.Key) // a client of 0.1.0 may have made the queue since we looked
	}
}

// checkSteps refuses steps that are wrong, or that no one server can run.
func (c *core) checkSteps(ctx context.Context, steps []Step) error {
	if len(steps) == 0 || len(steps) > txn.MaxSteps {
		return invalid("a transaction has 1 to %d steps, not %d", txn.MaxSteps, len(steps))
	}
	for i := range steps {
		step := &steps[i]
		err := cmp.Or(step.err, c.checkSendable(step.key))
		if err == nil && step.wire.As != nil {
			err = c.checkSendable(string(step.wire.As))
		}
		if err != nil {
			return &StepError{Step: i, Key: step.key, Err: err}
		}
	}
	first := steps[0].key
	if err := c.needTransactions(ctx, first); err != nil {
		return err
	}
	for i := 1; i < len(steps); i++ {
		together, err := c.areTogether(ctx, first, steps[i].key)
		if err != nil {
			return err
		}
		if !together {
			return invalid("the keys %q and %q are on different servers or clusters; keep them together with Client.Group", first, steps[i].key)
		}
	}
	return nil
}

// needTransactions explains why a key cannot be in a transaction, if it cannot.
func (c *core) needTransactions(ctx context.Context, key string) error {
	id, err := c.identity(ctx, key)
	switch {
	case err != nil:
		return err
	case c.opts.Classic:
		return fmt.Errorf("%w: this needs transactions, which the option Classic turns off; connect to memcas directly", errors.ErrUnsupported)
	case !id.Memcas:
		return fmt.Errorf("%w: this needs memcas, and the server is memcached, which has no transactions and can evict any key", errors.ErrUnsupported)
	case !id.Transactions:
		return fmt.Errorf("%w: this needs transactions, so the server, or every node of its cluster, must be memcas 0.2.0 or later", errors.ErrUnsupported)
	case !id.Pins([]byte(key)):
		return invalid("this needs a pinned key, and the server does not pin %q", key)
	}
	return nil
}

// areTogether reports whether two pinned keys can be in one transaction.
func (c *core) areTogether(ctx context.Context, a, b string) (bool, error) {
	if a == b || len(c.opts.Servers) == 1 {
		return true, nil
	}
	first, err := c.router.Location(ctx, []byte(a))
	if err != nil {
		return false, err
	}
	second, err := c.router.Location(ctx, []byte(b))
	return first == second, err
}

// withdrawal is a transaction that does nothing. Sent under the request id of one
// that waits, it ends that wait and gets that transaction's receipt.
var withdrawal = new(txn.Txn).AppendJSON(nil)

// submit sends checked steps, and reads their receipt.
func (c *core) submit(ctx context.Context, steps []Step, wait time.Duration) ([]Result, error) {
	t := txn.Txn{Steps: make([]txn.Step, len(steps)), Wait: wait}
	size := 0
	for i := range steps {
		t.Steps[i] = steps[i].wire
		t.Steps[i].Key = []byte(steps[i].key)
		size += 100 + len(steps[i].key) + len(steps[i].wire.Value)
	}
	req := requestOf(ctx)
	req.Key, req.Wait, req.Withdrawal = t.Steps[0].Key, wait, withdrawal
	key := store.TxnPrefix + "go" // the request id tells transactions apart
	if wait > 0 {
		key = store.TxnPrefix + rand.Text() // the server wakes a waiter by its key
	}
	body := t.AppendJSON(make([]byte, 0, size))
	r, err := c.send(ctx, key, &store.Op{Kind: store.Set, Value: body}, req)
	if err != nil {
		return nil, err
	}
	receipt, err := txn.ParseReceipt(r.Value)
	switch {
	case err != nil:
		return nil, fmt.Errorf("%w: %w", ErrOutcomeUnknown, err)
	case receipt.Reason == txn.Invalid && strings.Contains(receipt.Error, "larger than the server's limit"):
		return nil, fmt.Errorf("%w: the transaction has %d bytes as JSON", ErrTooLarge, len(body))
	case receipt.Reason == txn.Invalid:
		return nil, invalid("%q", receipt.Error)
	case receipt.Reason != txn.OK && receipt.Step >= 0 && receipt.Step < len(steps):
		step := &steps[receipt.Step]
		cause := cmp.Or(step.meanings[receipt.Reason], usualMeanings[receipt.Reason])
		return nil, &StepError{receipt.Step, step.key, cause, receipt.RetryAfter, receipt.Reason}
	case len(receipt.Results) == 0 && ctx.Err() != nil: // the withdrawal arrived first
		return nil, errs.OfContext(ctx)
	case len(receipt.Results) != len(steps):
		return nil, fmt.Errorf("%w: the receipt %.80q does not fit the steps", ErrOutcomeUnknown, r.Value)
	}
	results := make([]Result, len(steps))
	for i := range steps {
		results[i] = steps[i].result(&receipt.Results[i])
	}
	return results, nil
}

// A waitPolicy says how a transaction waits.
type waitPolicy struct {
	// line, if set, names a line in this process. Only the first few goroutines in
	// it wait on the server, where each of them needs a connection.
	line string
	// rarely says that it usually succeeds at once. It then tries a shared connection first.
	rarely bool
	// limit is how long one request waits. The next one starts at the end of the
	// server's line. The default is the longest that is safe for any write.
	limit time.Duration
}

// waitersPerLine is how many goroutines of a line wait on the server at once. With
// more than one, the server has the next waiter at hand when a lock is released.
const waitersPerLine = 16

// transactWaiting runs steps as soon as they can succeed. It outlasts a restart of the server.
func (c *core) transactWaiting(ctx context.Context, steps []Step, policy waitPolicy) (results []Result, err error) {
	ctx = withMode(ctx, persistent)
	defer func() {
		if ended := c.life.Ended(ctx); ended != nil && err != nil && !errors.Is(err, ErrOutcomeUnknown) {
			err = ended
		}
	}()
	if policy.rarely || c.waiters.Load() >= waitersPerLine {
		results, err = c.transact(ctx, steps...)
		if _, failed := errors.AsType[*StepError](err); !failed {
			return results, err
		}
	}
	if policy.line != "" {
		leave, err := c.takeTurn(ctx, policy.line, waitersPerLine, true)
		if err != nil {
			return nil, err
		}
		defer leave()
	}
	c.waiters.Add(1)
	defer c.waiters.Add(-1)
	limit := cmp.Or(policy.limit, placement.LongestSafeWait)
	for {
		start := time.Now()
		results, err = c.transactFor(ctx, steps, limit)
		// A failure that comes early is of a kind that waiting does not cure.
		if _, failed := errors.AsType[*StepError](err); !failed || time.Since(start) < limit/2 {
			return results, err
		}
	}
}
