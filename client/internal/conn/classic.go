package conn

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/memcas/memcas/client/internal/errs"
	"github.com/memcas/memcas/protocol"
	"github.com/memcas/memcas/store"
)

// newClassicClient returns a gomemcache client of this one server. It keeps its
// own pool of connections, and gets new ones from us for the sake of TLS and the login.
func (s *Server) newClassicClient() *memcache.Client {
	client := memcache.NewFromSelector(fixedAddress{s.network, s.Address})
	client.Timeout, client.MaxIdleConns = s.config.Timeout, s.config.MaxConns
	client.DialContext = func(context.Context, string, string) (net.Conn, error) {
		cn, err := s.dial(s.config.Life) // it has its own timeout
		if err != nil {
			return nil, err
		}
		return &checkedConn{conn: cn, server: s}, nil
	}
	return client
}

// A fixedAddress is a [memcache.ServerSelector] of one server. Unlike a
// [memcache.ServerList], it leaves the name to be resolved at each dial.
type fixedAddress struct{ network, address string }

func (a fixedAddress) Network() string                     { return a.network }
func (a fixedAddress) String() string                      { return a.address }
func (a fixedAddress) PickServer(string) (net.Addr, error) { return a, nil }
func (a fixedAddress) Each(f func(net.Addr) error) error   { return f(a) }

// errStale means that nothing was sent, because the server had closed an idle connection.
var errStale = errors.New("the idle connection was closed")

// A checkedConn refuses to start a request on a connection that the server has closed.
type checkedConn struct {
	*conn
	server    *Server
	inRequest bool
	deadline  time.Time
}

func (c *checkedConn) SetDeadline(t time.Time) error {
	c.deadline = t
	return c.conn.SetDeadline(t)
}

func (c *checkedConn) Write(p []byte) (int, error) {
	if !c.inRequest {
		if !c.isAlive(monotonic()) {
			return 0, errStale
		}
		c.inRequest = true
		_ = c.SetReadDeadline(c.deadline) // the check may have removed it
	}
	return c.conn.Write(p)
}

func (c *checkedConn) Read(p []byte) (int, error) {
	n, err := c.conn.Read(p)
	c.inRequest, c.used = false, monotonic()
	return n, err
}

func (c *checkedConn) Close() error {
	c.server.discard(c.conn)
	return nil
}

// IsClassicKey reports whether the classic commands can carry the bytes of a key.
func IsClassicKey[Key string | []byte](key Key) bool {
	for i := range len(key) {
		if key[i] <= ' ' || key[i] == '\x7f' {
			return false
		}
	}
	return true
}

// areClassic reports whether the classic commands can express the calls.
func areClassic(calls []Call) bool {
	for i := range calls {
		op := &calls[i].Op
		if op.Mode&^(store.IfToken|store.SetTTL|store.NoValue) != 0 || !IsClassicKey(op.Key) {
			return false
		}
	}
	return true
}

// doClassic sends calls through gomemcache. That takes no context, so it runs on
// another goroutine, with copies of the calls, if the caller may leave early.
func (s *Server) doClassic(ctx context.Context, calls []Call, opts Options) {
	if err := s.config.Life.Acquire(ctx, s.connLimiter(opts)); err != nil {
		Fail(calls, err)
		return
	}
	if ctx.Done() == nil {
		s.runClassic(ctx, calls)
		<-s.connLimiter(opts)
		return
	}
	copies := slices.Clone(calls)
	for i := range copies {
		op := &copies[i].Op
		op.Key, op.Value = bytes.Clone(op.Key), bytes.Clone(op.Value)
	}
	t := newTicket()
	go func() {
		s.runClassic(ctx, copies)
		<-s.connLimiter(opts)
		t.done <- true
	}()
	if !t.await(ctx, hasWrite(calls)) {
		s.failUnanswered(ctx, calls, true, nil)
		return
	}
	for i := range calls {
		calls[i].Result, calls[i].Err = copies[i].Result, copies[i].Err
	}
}

// runClassic sends plain reads as one multiget, and all else one by one.
func (s *Server) runClassic(ctx context.Context, calls []Call) {
	step := 1
	if !hasWrite(calls) {
		step = len(calls)
	}
	for i := 0; i < len(calls); i += step {
		group := calls[i : i+step]
		err := s.sendClassic(group)
		if mayResend(err, group) {
			_ = s.classic.Close() // drops the other idle connections, which are most likely closed too
			err = s.sendClassic(group)
		}
		if err != nil {
			s.explainClassic(ctx, group, err)
		}
		if errs.Interrupted(group[0].Err) || ctx.Err() != nil {
			s.failUnanswered(ctx, calls[i+step:], false, errors.New("an earlier write of the batch failed"))
			return
		}
	}
}

// mayResend reports whether the calls met a connection that had died in the pool.
func mayResend(err error, calls []Call) bool {
	hungUp := errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET)
	return errors.Is(err, errStale) || hungUp && !hasWrite(calls)
}

// sendClassic makes one call of gomemcache: several plain reads, or one write.
func (s *Server) sendClassic(calls []Call) error {
	if !calls[0].IsWrite() {
		return s.getClassic(calls)
	}
	call, mc := &calls[0], s.classic
	op, key := &call.Op, string(call.Op.Key)
	call.Result, call.Err = store.Result{}, nil
	expiry := protocol.Expiry(op.TTL, func() time.Time { return time.Now().Add(s.Identity().Skew) })
	if expiry > math.MaxInt32 {
		return errs.Invalid("TTL %v ends after January 2038, which memcached cannot store", op.TTL)
	}
	item := &memcache.Item{Key: key, Value: op.Value, Flags: op.Flags, Expiration: int32(expiry), CasID: op.Token}
	var err error
	switch {
	case op.Kind == store.Get: // gomemcache's GetAndTouch gives no token
		err = mc.Touch(key, item.Expiration)
		if err == nil && op.Mode&store.NoValue == 0 {
			err = s.getClassic(calls)
		}
	case op.Kind == store.Delete && op.Mode&store.IfToken != 0:
		item.Expiration = protocol.PastExpiry // delete takes no token, but a cas can store an expired item
		err = mc.CompareAndSwap(item)
	case op.Mode&store.IfToken != 0:
		err = mc.CompareAndSwap(item)
	case op.Kind == store.Delete:
		err = mc.Delete(key)
	case op.Kind == store.Incr:
		call.Result.Number, err = mc.Increment(key, op.Delta)
	case op.Kind == store.Decr:
		call.Result.Number, err = mc.Decrement(key, op.Delta)
	default:
		err = classicStores[op.Kind](mc, item)
	}
	return err
}

var classicStores = [...]func(*memcache.Client, *memcache.Item) error{
	store.Set: (*memcache.Client).Set, store.Add: (*memcache.Client).Add, store.Replace: (*memcache.Client).Replace,
	store.Append: (*memcache.Client).Append, store.Prepend: (*memcache.Client).Prepend,
}

func (s *Server) getClassic(calls []Call) error {
	keys := make([]string, len(calls))
	for i := range calls {
		keys[i] = string(calls[i].Op.Key)
	}
	if len(keys) == 1 { // GetMulti would start a goroutine
		item, err := s.classic.Get(keys[0])
		calls[0].setItem(item)
		return err
	}
	items, err := s.classic.GetMulti(keys)
	for i := range calls {
		calls[i].setItem(items[keys[i]])
	}
	return err
}

func (c *Call) setItem(item *memcache.Item) {
	switch {
	case item == nil:
		c.Result, c.Err = store.Result{Status: store.NotFound}, memcache.ErrCacheMiss
	case item.CasID == 0:
		c.Err = fmt.Errorf("%w: the server gives no tokens; was it started with -C?", errors.ErrUnsupported)
	default:
		c.Result, c.Err = store.Result{Value: item.Value, Flags: item.Flags, Token: item.CasID}, nil
	}
}

// explainClassic gives the calls the client's error for one of gomemcache's.
func (s *Server) explainClassic(ctx context.Context, calls []Call, err error) {
	for _, plain := range []error{memcache.ErrCacheMiss, memcache.ErrNotStored, memcache.ErrCASConflict, errs.ErrInvalid, errs.ErrLogin, ErrDial} {
		if errors.Is(err, plain) {
			Fail(calls, err)
			return
		}
	}
	var r store.Result
	n, refusal := protocol.Codec{}.ParseReply([]byte(replyLineOf(err)), &calls[0].Op, &r)
	if n > 0 && !errors.Is(refusal, protocol.ErrBadReply) && (refusal != nil || r.Status != store.OK) {
		Fail(calls, s.errorOf(&calls[0], &r, refusal))
		return
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		err = errSlow
	}
	s.failUnanswered(ctx, calls, !errors.Is(err, errStale), err)
}

// replyLineOf returns the server's line that an error of gomemcache quotes, or "".
func replyLineOf(err error) string {
	if number, ok := errors.AsType[*strconv.NumError](err); ok {
		return number.Num + "\r\n"
	}
	if words, ok := strings.CutPrefix(err.Error(), "memcache: client error: "); ok {
		return "CLIENT_ERROR " + words + "\r\n"
	}
	_, quoted, _ := strings.Cut(err.Error(), `: "`)
	line, _ := strconv.Unquote(`"` + quoted)
	return line
}
