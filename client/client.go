package client

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"math"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/memcas/memcas/store"
)

const (
	// DefaultServer is the address that a client without [Options.Servers] uses.
	DefaultServer = "127.0.0.1:" + defaultPort

	// Forever is the TTL of a key that never expires.
	Forever time.Duration = math.MaxInt64

	defaultPort     = "11211"
	defaultTimeout  = 10 * time.Second
	defaultMaxConns = 64
	longestPeriod   = 10 * 365 * 24 * time.Hour // leaves room for sums of durations
	pinPrefix       = "pin:"
)

// Options configure a [Client]. The zero value reaches a server on this machine.
type Options struct {
	// Servers are addresses: HOST:PORT, HOST, or the path of a unix socket, which
	// has a slash in it. Names are resolved at each dial. Keys are spread by a hash
	// of these strings, so all clients must spell them alike, in any order.
	// The default is [DefaultServer].
	Servers []string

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

	// MaxConns limits the connections to each server that carry commands; further
	// calls queue. Leases have as many again, so that a busy client keeps its locks,
	// and a call that waits on the server has one of its own. The default is 64.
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
}

// A Client talks to one server, to several independent ones, or to a cluster.
type Client struct {
	*core
	prefix string
}

// core is what a client shares with those made from it by WithPrefix.
type core struct {
	opts  Options
	nodes []*node
	scope string // equal for clients of the same servers

	life context.Context // ends at Close
	end  context.CancelCauseFunc

	turns   turns
	batches batches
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

	c := &Client{core: &core{opts: opts}, prefix: pinPrefix}
	for _, server := range opts.Servers {
		n, err := newNode(c.core, server)
		if err != nil {
			return nil, err
		}
		if slices.Contains(c.Servers(), n.address) {
			return nil, invalid("server %q is listed twice", server)
		}
		c.nodes = append(c.nodes, n)
	}
	c.scope = strings.Join(slices.Sorted(slices.Values(c.Servers())), " ")
	c.life, c.end = context.WithCancelCause(context.Background())
	return c, nil
}

// Close ends all calls and connections. Leases that are still held have their
// contexts cancelled and are left to run out, since their work may not have stopped.
func (c *Client) Close() error {
	c.end(ErrClosed)
	for _, n := range c.nodes {
		n.close()
	}
	return nil
}

// WithPrefix returns a client whose recipes put prefix before a name in place of
// "pin:". Give one that the server pins, or "" to name keys in full. The two
// clients share their connections, and closing one closes both.
func (c *Client) WithPrefix(prefix string) *Client {
	return &Client{core: c.core, prefix: prefix}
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
func (c *Client) Servers() []string {
	addresses := make([]string, len(c.nodes))
	for i, n := range c.nodes {
		addresses[i] = n.address
	}
	return addresses
}

// ServerFor returns the address of the server that a key hashes to. A pinned key
// may be served by a cluster's other nodes instead.
func (c *Client) ServerFor(key string) string {
	return c.owner(key).address
}

// Dial returns a new connection to one of [Client.Servers], past TLS and login.
// The caller closes it.
func (c *Client) Dial(ctx context.Context, server string) (net.Conn, error) {
	n, err := c.node(server)
	if err != nil {
		return nil, err
	}
	cn, err := n.dial(ctx)
	if err != nil {
		return nil, err
	}
	n.forget(cn)
	return cn.Conn, cn.SetDeadline(time.Time{})
}

func (c *core) node(server string) (*node, error) {
	for _, n := range c.nodes {
		if n.address == server {
			return n, nil
		}
	}
	return nil, invalid("%q is not one of the client's servers", server)
}

// checkKey holds a key to what the classic commands can carry.
func checkKey(key string) error {
	switch {
	case key == "":
		return invalid("the key is empty")
	case len(key) > store.MaxKeyLen:
		return invalid("a key of %d bytes is above the limit of %d", len(key), store.MaxKeyLen)
	case !isClassicKey(key):
		return invalid("the key has a space or a control character in it")
	}
	return nil
}

func isClassicKey(key string) bool {
	return !strings.ContainsFunc(key, func(r rune) bool { return r <= ' ' || r == '\x7f' })
}

// checkSendable is checkKey, but for [Options.AnyKey].
func (c *core) checkSendable(key string) error {
	if !c.opts.AnyKey || isClassicKey(key) {
		return checkKey(key)
	}
	if _, err := metaCodec.AppendRequest(nil, &store.Op{Key: []byte(key)}); err != nil {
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
