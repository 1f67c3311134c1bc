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

// runStep runs a transaction of one step.
func (c *core) runStep(ctx context.Context, step Step) (Result, error) {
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
	results, err := c.submit(ctx, steps, wait)
	failure, failed := errors.AsType[*StepError](err)
	if failed && failure.reason == txn.WrongType && steps[failure.Step].queue != nil {
		c.takenOver.forget(failure.Key) // a client of 0.1.0 may have made the queue since we looked
		return c.submit(ctx, steps, wait)
	}
	return results, err
}

// checkSteps refuses steps that are wrong, or that no one server can run.
func (c *core) checkSteps(ctx context.Context, steps []Step) error {
	if len(steps) == 0 || len(steps) > txn.MaxSteps {
		return invalid("a transaction has 1 to %d steps, not %d", txn.MaxSteps, len(steps))
	}
	keys := make([]string, 0, 8)
	for i := range steps {
		step := &steps[i]
		keys = append(keys, step.key)
		err := cmp.Or(step.err, c.checkSendable(step.key))
		if as := string(step.wire.As); err == nil && as != "" {
			keys = append(keys, as)
			err = c.checkSendable(as)
		}
		if err != nil {
			return &StepError{Step: i, Key: step.key, Err: err}
		}
	}
	first := steps[0].key
	if err := c.needTransactions(ctx, first); err != nil {
		return err
	}
	for _, key := range keys[1:] {
		together, err := c.areTogether(ctx, first, key)
		if err != nil {
			return err
		}
		if !together {
			return invalid("the keys %q and %q are on different servers or clusters; keep them together with Client.Group", first, key)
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

// submit sends checked steps, and returns their results. It first converts any queue
// of 0.1.0 that they use.
func (c *core) submit(ctx context.Context, steps []Step, wait time.Duration) ([]Result, error) {
	if err := takeOverQueues(ctx, steps); err != nil {
		return nil, err
	}
	receipt, _, err := c.exchange(ctx, steps, txn.Txn{Wait: wait})
	if err != nil {
		return nil, err
	}
	results := make([]Result, len(steps))
	for i := range steps {
		results[i] = steps[i].result(&receipt.Results[i])
	}
	return results, nil
}

// exchange sends t with the given steps. It returns the receipt, also as JSON. With
// a StepError it returns only the JSON.
func (c *core) exchange(ctx context.Context, steps []Step, t txn.Txn) (_ *txn.Receipt, text []byte, _ error) {
	t.Steps = make([]txn.Step, len(steps))
	size := 0
	for i := range steps {
		t.Steps[i] = steps[i].wire
		t.Steps[i].Key = []byte(steps[i].key)
		size += 100 + len(steps[i].key) + len(steps[i].wire.Value)
	}
	req := requestOf(ctx)
	req.Key, req.Wait, req.Withdrawal = t.Steps[0].Key, t.Wait, withdrawal
	key := store.TxnPrefix + "go" // the request id tells transactions apart
	if t.Wait > 0 {
		key = store.TxnPrefix + rand.Text() // the server wakes a waiter by its key
	}
	body := t.AppendJSON(make([]byte, 0, size))
	r, err := c.send(ctx, key, &store.Op{Kind: store.Set, Value: body}, req)
	if err != nil {
		return nil, nil, err
	}
	receipt, err := txn.ParseReceipt(r.Value)
	switch {
	case err != nil:
		err = fmt.Errorf("%w: %w", ErrOutcomeUnknown, err)
	case receipt.Reason == txn.Invalid && receipt.Error == txn.OversizeError:
		err = fmt.Errorf("%w: the transaction has %d bytes as JSON", ErrTooLarge, len(body))
	case receipt.Reason == txn.Invalid && strings.HasPrefix(receipt.Error, ErrDenied.Error()):
		err = fmt.Errorf("%w%s", ErrDenied, strings.TrimPrefix(receipt.Error, ErrDenied.Error()))
	case receipt.Reason == txn.Invalid:
		err = invalid("%q", receipt.Error)
	case receipt.Reason != txn.OK && receipt.Step >= 0 && receipt.Step < len(steps):
		step := &steps[receipt.Step]
		cause := cmp.Or(step.meanings[receipt.Reason], usualMeanings[receipt.Reason])
		return nil, r.Value, &StepError{receipt.Step, step.key, cause, receipt.RetryAfter, receipt.Reason}
	case len(receipt.Results) == len(steps):
		return receipt, r.Value, nil
	case len(receipt.Results) == 0 && ctx.Err() != nil: // the withdrawal arrived first
		err = errs.OfContext(ctx)
	default:
		err = fmt.Errorf("%w: the receipt %.80q does not fit the steps", ErrOutcomeUnknown, r.Value)
	}
	return nil, nil, err
}
