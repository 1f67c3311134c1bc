package client

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/memcas/memcas/protocol"
)

// An identity is what a server said of itself when a connection was made.
type identity struct {
	memcas   bool
	prefixes []string // of pinned keys

	cluster string // the same on all of a cluster's nodes; "" for a server on its own
	joining bool   // it waits to form a cluster, or to be added to one

	skew time.Duration // its clock less ours, if that is more than it can be rounding
}

func (id *identity) pins(key string) bool {
	return slices.ContainsFunc(id.prefixes, func(prefix string) bool { return strings.HasPrefix(key, prefix) })
}

// errDial marks a failure to get as far as a working connection.
var errDial = errors.New("cannot connect")

// dial connects, logs in, and asks the server what it is.
func (n *node) dial(ctx context.Context) (*conn, error) {
	opts := &n.c.opts
	limit := opts.Timeout
	if len(n.c.nodes) > 1 {
		limit = min(limit, 2*patience) // another may do instead
	}
	bounded, cancel := context.WithTimeoutCause(ctx, limit, errSlow)
	defer cancel()
	defer context.AfterFunc(n.c.life, cancel)()

	cn, err := n.connect(bounded)
	if deadline, _ := bounded.Deadline(); err != nil && !time.Now().Before(deadline) {
		<-bounded.Done() // a dialer can notice the deadline just before the context does
	}
	if err == nil {
		n.identity.Store(cn.identity)
		return cn, nil
	}
	n.health.suspect.Store(true)
	switch {
	case errors.Is(err, ErrLogin):
		return nil, fmt.Errorf("%s: %w", n.address, err)
	case n.c.ended(ctx) != nil:
		err = n.c.ended(ctx)
	case bounded.Err() != nil:
		err = errSlow // not the context's error, which callers would take for their own
	}
	return nil, fmt.Errorf("%w: %w to %s: %w", ErrUnavailable, errDial, n.address, err)
}

var errSlow = errors.New("no answer in time")

func (n *node) connect(ctx context.Context) (*conn, error) {
	opts := &n.c.opts
	raw, err := opts.Dial(ctx, n.network, n.address)
	if err != nil {
		return nil, err
	}
	cn := &conn{Conn: raw, raw: raw, identity: new(identity), address: n.address, timeout: opts.Timeout}
	if config := opts.TLS; config != nil {
		if config.ServerName == "" {
			config = config.Clone()
			config.ServerName, _, _ = net.SplitHostPort(n.address) // a socket's path has none
		}
		cn.Conn = tls.Client(raw, config)
	}
	err = ErrClosed
	if n.track(cn) {
		if err = cn.exchange(ctx, request{}, opts.greet); cn.fault != nil {
			err = cn.fault
		} else if err == nil && cn.broken {
			err = errSlow
		}
	}
	if err != nil {
		n.discard(cn)
		return nil, err
	}
	return cn, nil
}

func (opts *Options) greet(cn *conn) error {
	if opts.User != "" {
		var text protocol.Codec
		if _, err := cn.Write(text.AppendLogin(nil, opts.User, opts.Password)); err != nil {
			return err
		}
		if err := cn.receive(text.ParseLogin); err != nil {
			return fmt.Errorf("%w for user %q: %w", ErrLogin, opts.User, err)
		}
	}
	if opts.Classic {
		return nil
	}
	err := cn.identify()
	if errors.Is(err, io.EOF) && opts.TLS == nil {
		cn.fault = fmt.Errorf("%w when asked for stats; behind a proxy, set the option Classic (--classic)", cn.fault)
	}
	return err
}

func (cn *conn) identify() error {
	stats, err := cn.stats("")
	if err != nil {
		return err
	}
	// memcached's clock moves once a second, and starts up to two seconds behind.
	if seconds, err := strconv.ParseInt(stats["time"], 10, 64); err == nil {
		if skew := time.Until(time.Unix(seconds, 0)); skew.Abs() > 3*time.Second {
			cn.skew = skew
		}
	}
	if _, cn.memcas = stats["memcas_version"]; !cn.memcas {
		return nil
	}
	switch stats["cluster_nodes"] {
	case "", "1": // lone nodes that were started from copies of one folder have one id too
	case "0":
		cn.joining = true
	default:
		cn.cluster = stats["cluster_id"]
		cn.joining = cn.cluster == ""
	}

	settings, err := cn.stats("settings")
	cn.prefixes = []string{pinPrefix}
	for escaped := range strings.SplitSeq(settings["pin_prefixes"], ",") {
		if prefix, err := url.PathUnescape(escaped); err == nil && prefix != "" {
			cn.prefixes = append(cn.prefixes, prefix)
		}
	}
	return err
}
