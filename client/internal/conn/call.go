package conn

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/memcas/memcas/client/internal/errs"
	"github.com/memcas/memcas/protocol"
	"github.com/memcas/memcas/store"
)

// Grace is how long a write whose context has ended still waits for its reply.
// The reply is worth more to the caller than an unknown outcome.
const Grace = 250 * time.Millisecond

// A Call is one operation and its outcome.
type Call struct {
	Op     store.Op
	Result store.Result // its Value belongs to the caller
	Err    error        // nil if the Status is OK
}

// IsWrite reports whether the call may change something.
func (c *Call) IsWrite() bool { return !c.Op.IsRead() }

// Answered reports whether the server has run the call, so that Err is its outcome.
func (c *Call) Answered() bool { return c.Err == nil || slices.Contains(statusErrors[:], c.Err) }

func hasWrite(calls []Call) bool {
	for i := range calls {
		if calls[i].IsWrite() {
			return true
		}
	}
	return false
}

// HasRequestID reports whether the server runs the call only once, however often it is sent.
func (c *Call) HasRequestID() bool { return c.Op.Request != store.RequestID{} }

// areRepeatable reports whether it does no harm to send the calls twice.
func areRepeatable(calls []Call) bool {
	for i := range calls {
		if calls[i].IsWrite() && !calls[i].HasRequestID() {
			return false
		}
	}
	return true
}

// Fail gives all calls the same error.
func Fail(calls []Call, err error) {
	for i := range calls {
		calls[i].Err = err
	}
}

// failUnanswered fails calls that got no reply. If they were sent, the writes among
// them may have been applied.
func (s *Server) failUnanswered(ctx context.Context, calls []Call, sent bool, cause error) {
	if ended := s.config.Life.Ended(ctx); ended != nil {
		cause = ended
	}
	for i := range calls {
		outcome := errs.ErrUnavailable
		if sent && calls[i].IsWrite() {
			outcome = errs.ErrOutcomeUnknown
		}
		calls[i].Err = fmt.Errorf("%w: %s: %w", outcome, s.Address, cause)
	}
}

var metaCodec = protocol.Codec{Syntax: protocol.MetaSyntax}

// CheckMetaKey checks that a meta command can carry a key.
func CheckMetaKey(key string) error {
	_, err := metaCodec.AppendRequest(nil, &store.Op{Key: []byte(key)})
	return err
}

// appendCalls appends the calls as meta commands. With an error it appends none.
func appendCalls(dst []byte, calls []Call, wait time.Duration) ([]byte, error) {
	out := dst
	for i := range calls {
		op := &calls[i].Op
		var err error
		if wait > 0 && op.Kind != store.Set { // a transaction has its wait in its value
			out, err = protocol.AppendWait(out, op, wait)
		} else {
			out, err = metaCodec.AppendRequest(out, op)
		}
		if err != nil {
			return dst, errs.Invalid("%v", err)
		}
	}
	return out, nil
}

// A reply is the answer to one call. The goroutine that reads it does not write
// to the Call, whose caller may have given up.
type reply struct {
	kind    store.Kind
	result  store.Result
	refusal error
}

// replies are the answers to a group of calls.
type replies struct {
	list     []reply
	received int
}

func (r *replies) expect(calls []Call) {
	r.list = slices.Grow(r.list[:0], len(calls))[:len(calls)]
	r.received = 0
	for i := range calls {
		r.list[i].kind = calls[i].Op.Kind
	}
}

// deliver hands over the replies that have come, and returns the calls that have none.
func (s *Server) deliver(r *replies, calls []Call) (unanswered []Call) {
	for i := range r.list[:r.received] {
		call, reply := &calls[i], &r.list[i]
		call.Result = reply.result
		call.Err = s.errorOf(call, &reply.result, reply.refusal)
		if call.Op.Kind == store.Get && call.Op.Mode&store.NoValue == 0 {
			s.largeKeys.note(call.Op.Key, len(call.Result.Value) > largeValue)
		}
	}
	clear(r.list)
	return calls[r.received:]
}

var statusErrors = [...]error{
	store.NotFound:   memcache.ErrCacheMiss,
	store.NotStored:  memcache.ErrNotStored,
	store.Conflict:   memcache.ErrCASConflict,
	store.NotNumber:  errs.ErrNotNumber,
	store.OutOfRange: errs.ErrOutOfRange,
	store.TooLarge:   errs.ErrTooLarge,
	store.NoMemory:   errs.ErrNoMemory,
	store.Denied:     errs.ErrDenied,
	store.WrongType:  errs.ErrBadValue,
}

// errorOf turns a reply into the client's errors.
func (s *Server) errorOf(call *Call, r *store.Result, refusal error) error {
	switch {
	case refusal != nil:
		return s.errorOfRefusal(refusal, call.IsWrite())
	case r.Status == store.OK:
		return nil
	case r.Status == store.Unknown && call.IsWrite():
		return fmt.Errorf("%w: %s: %q", errs.ErrOutcomeUnknown, s.Address, r.Value)
	case r.Status == store.Unavailable || r.Status == store.Unknown:
		return fmt.Errorf("%w: %s: %q", errs.ErrUnavailable, s.Address, r.Value)
	case int(r.Status) < len(statusErrors) && statusErrors[r.Status] != nil:
		return statusErrors[r.Status]
	}
	return r.Status.Err()
}

// errorOfRefusal explains an error line that no status stands for.
func (s *Server) errorOfRefusal(err error, write bool) error {
	line, ok := errors.AsType[protocol.ReplyError](err)
	switch {
	case !ok || line == protocol.ErrTooManyWaiters:
		return err
	case strings.Contains(string(line), "authenticat"):
		return fmt.Errorf("%w: %w", errs.ErrLogin, err)
	case !strings.HasPrefix(string(line), "SERVER_ERROR"):
		return err
	case write: // a proxy says this when it has lost the reply
		return fmt.Errorf("%w: %s: %w", errs.ErrOutcomeUnknown, s.Address, err)
	}
	return fmt.Errorf("%w: %s: %w", errs.ErrUnavailable, s.Address, err)
}
