package client

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"fmt"
	"math"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/memcas/memcas/client/internal/conn"
	"github.com/memcas/memcas/client/internal/placement"
	"github.com/memcas/memcas/client/internal/wait"
	"github.com/memcas/memcas/store"
)

const (
	// DefaultServer is the address that a client without [Options.Servers] uses.
	DefaultServer = "127.0.0.1:" + conn.DefaultPort

	// Forever is the TTL of a key that never expires.
	Forever time.Duration = math.MaxInt64

	defaultTimeout  = 10 * time.Second
	defaultMaxConns = 64
	longestPeriod   = 10 * 365 * 24 * time.Hour // leaves room for sums of durations
)

// Options configure a [Client]. The zero value reaches a server on this machine.
type Options struct {
	// Servers are addresses: HOST:PORT, HOST, or the path of a unix socket, which
	// has a slash in it. Names are resolved at each dial. Keys are spread by a hash
	// of these strings, so all clients must spell them alike, in any order.
	// The default is [DefaultServer].
	Servers []string

	// GomemcachePlacement spreads cache keys as gomemcache does, so that programs
	// can change from it without losing their hits. The order of Servers then
	// matters, and a server may be listed more than once to get more keys. It
	// does not change where pinned keys are.
	GomemcachePlacement bool

	// User and Password log each connection in, if User is set.
	User, Password string

	// TLS, if set, encrypts connections. Its ServerName defaults to the server's host.
	TLS *tls.Config

	// Dial makes connections in place of a [net.Dialer]. A program that embeds
	// the server passes that server's Dial method, and needs no port.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)

	// Timeout bounds one exchange with a server, beyond any time that it is asked
	// to wait, and the search for a node of a cluster that works. The default is 10 s.
	Timeout time.Duration

	// MaxConns limits, for each server, the calls that have a connection to
	// themselves: large values, large batches, and all calls to memcached. Further
	// such calls queue. Renewals of leases have as many again, so that a busy client
	// keeps its locks. Calls that wait on the server do not count, and neither do
	// the few connections that all other calls share. The default is 64.
	MaxConns int

	// Name is what others see as [Holder.Name]. The default is HOST:PID.
	Name string

	// Classic treats the servers as memcached without asking what they are, for
	// a proxy that passes on only the classic commands.
	Classic bool

	// AnyKey also takes keys that hold a space or a control character, as other
	// clients can store them. Those may have up to 186 bytes, and need memcas or
	// memcached 1.6. Some recipes still refuse them.
	AnyKey bool

	// Hook, if set, sees each call, for metrics and tracing.
	Hook Hook
}

// A Client talks to one server, to several independent ones, or to a cluster.
type Client struct {
	*core
	prefix string
}

// core is what a client shares with those made from it by WithPrefix.
type core struct {
	opts   Options
	router *placement.Router
	scope  string // equal for clients of the same servers

	life wait.Lifetime // ends at Close
	end  context.CancelCauseFunc

	waiters   atomic.Int64 // transactions that may be waiting on a server
	turns     turns
	counters  counterBatches
	loads     singleflight.Group // of absent keys
	refreshes sync.Map           // the stale keys that are being loaded
	takenOver takenOver
}

// New checks the options and returns a client. It connects on first use.
func New(opts Options) (*Client, error) {
	switch {
	case opts.Timeout < 0:
		return nil, invalid("Timeout %v is negative", opts.Timeout)
	case opts.MaxConns < 0:
		return nil, invalid("MaxConns %d is negative", opts.MaxConns)
	case opts.User == "" && opts.Password != "":
		return nil, invalid("there is a Password but no User")
	case strings.Contains(opts.User, " "):
		return nil, invalid("User %q has a space in it", opts.User)
	}
	opts.Timeout = min(cmp.Or(opts.Timeout, defaultTimeout), longestPeriod)
	opts.MaxConns = cmp.Or(opts.MaxConns, defaultMaxConns)
	if len(opts.Servers) == 0 {
		opts.Servers = []string{DefaultServer}
	}
	if opts.Dial == nil {
		opts.Dial = new(net.Dialer).DialContext
	}
	if opts.Name == "" {
		host, _ := os.Hostname() // only a label
		opts.Name = fmt.Sprintf("%s:%d", host, os.Getpid())
	}

	life, end := context.WithCancelCause(context.Background())
	c := &core{opts: opts, life: wait.Lifetime{Context: life}, end: end}
	config := conn.Config{
		User: opts.User, Password: opts.Password, TLS: opts.TLS, Dial: opts.Dial,
		Timeout: opts.Timeout, MaxConns: opts.MaxConns, Classic: opts.Classic, Life: c.life,
	}
	var err error
	c.router, err = placement.New(opts.Servers, config, opts.GomemcachePlacement)
	if err != nil {
		end(err)
		return nil, err
	}
	c.scope = strings.Join(slices.Sorted(slices.Values(c.router.Addresses())), " ")
	return &Client{core: c, prefix: store.PinPrefix}, nil
}

// Close ends all calls and connections. Leases that are still held have their
// contexts cancelled and are left to run out, since their work may not have stopped.
func (c *Client) Close() error {
	c.end(ErrClosed)
	c.router.Close()
	return nil
}

// WithPrefix returns a client whose recipes put prefix before a name in place of
// "pin:". Give one that the server pins, or "" to name keys in full. The two
// clients share their connections, and closing one closes both.
func (c *Client) WithPrefix(prefix string) *Client {
	return &Client{core: c.core, prefix: prefix}
}

// Group returns a client whose recipes keep their keys on the same server or
// cluster as the recipe with the given name, so that one transaction can use them
// all. That matters only if [Options.Servers] has several clusters or independent
// servers. Its keys are that recipe's key, then "{memcas}", then their own name.
func (c *Client) Group(name string) *Client {
	return c.WithPrefix(beside(c.Key(name), ""))
}

// beside returns a key that is placed where key is.
func beside(key, suffix string) string { return key + placement.GroupMark + suffix }

// derivedKey returns a key that depends on key and detail, and is never too long. It
// starts like key, so that a user who may write the one may write the other.
func derivedKey(key, word, detail string) string {
	const shared = 160 // leaves room for the rest, and for the name of a hold
	sum := sha256.Sum256([]byte(key + " " + detail))
	return fmt.Sprintf("%s%s%x", key[:min(len(key), shared)], word, sum[:16])
}

// Key returns the key of the recipe with the given name: the name with the
// prefix before it, unless it is there already.
func (c *Client) Key(name string) string {
	if name == "" || strings.HasPrefix(name, c.prefix) {
		return name
	}
	return c.prefix + name
}

// Servers returns the servers' addresses, in the order of the options.
func (c *Client) Servers() []string { return c.router.Addresses() }

// ServerFor returns the address of the server that a key hashes to. A pinned key
// may be served by a cluster's other nodes instead.
func (c *Client) ServerFor(key string) string { return c.router.Owner([]byte(key)) }

// Dial returns a new connection to one of [Client.Servers], after TLS and the
// login. The caller closes it.
func (c *Client) Dial(ctx context.Context, server string) (net.Conn, error) {
	s, err := c.router.Server(server)
	if err != nil {
		return nil, err
	}
	return s.Dial(ctx)
}

// checkKey refuses a key that the classic commands cannot carry.
func checkKey(key string) error {
	switch {
	case key == "":
		return invalid("the key is empty")
	case len(key) > store.MaxKeyLen:
		return invalid("a key of %d bytes is above the limit of %d", len(key), store.MaxKeyLen)
	case !conn.IsClassicKey(key):
		return invalid("the key has a space or a control character in it")
	}
	return nil
}

// checkSendable is like checkKey, but allows more keys if [Options.AnyKey] is set.
func (c *core) checkSendable(key string) error {
	if !c.opts.AnyKey || conn.IsClassicKey(key) {
		return checkKey(key)
	}
	if err := conn.CheckMetaKey(key); err != nil {
		return invalid("%v", err)
	}
	return nil
}

func checkTTL(ttl time.Duration) error {
	if ttl <= 0 {
		return invalid("TTL %v is not positive; pass Forever for none", ttl)
	}
	return nil
}

// checkPeriod checks a duration that has to end, such as a lease.
func checkPeriod(what string, d time.Duration) error {
	if d <= 0 || d > longestPeriod {
		return invalid("%s %v is not between zero and ten years", what, d)
	}
	return nil
}
