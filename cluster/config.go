package cluster

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/memcas/memcas/internal/certs"
	"github.com/memcas/memcas/internal/machine"
	"github.com/memcas/memcas/internal/peers"
	"github.com/memcas/memcas/internal/prefix"
	"github.com/memcas/memcas/internal/storage"
	"github.com/memcas/memcas/store"
)

// Errors of [Open], [Recover] and [Admin], for [errors.Is].
var (
	ErrConfig      = errors.New("bad cluster configuration")
	ErrInUse       = storage.ErrInUse
	ErrDamaged     = storage.ErrDamaged
	ErrNewerFormat = storage.ErrNewerFormat
	// ErrSettings means that the budget or the prefixes do not suit the data held.
	ErrSettings = machine.ErrSettings
)

// Settings are the parts of a [Config] on which all nodes must agree, since they
// decide the results of operations: PinBytes, MaxValue and PinPrefixes.
type Settings = machine.Settings

// Config describes a [Node]. Only Dir is needed.
type Config struct {
	// Dir is the folder for the node's data. It is made when first needed.
	// If it is empty, writes are refused.
	Dir string

	// PinBytes, MaxValue and PinPrefixes are as in [store.Options], and have the
	// same defaults; give the store the same prefixes. They are replicated: a
	// change takes effect once every member has been restarted with it.
	PinBytes    int64
	MaxValue    int
	PinPrefixes []string

	// Addr is the HOST:PORT at which the other nodes reach this one, and Peers
	// is that of every node, Addr included. Both are empty for a lone node.
	Addr  string
	Peers []string

	// Listen is the address to bind, if that is not Addr.
	Listen string

	// ClientAddr is the HOST:PORT at which clients reach this node. The node only
	// tells it to the others: see [Node.ClientAddrs].
	ClientAddr string

	// TLS holds this node's certificate, and in RootCAs the authority of all
	// peers and administrators. It is needed beyond loopback. See [LoadTLS] and
	// [Node.SetTLS].
	TLS *tls.Config

	// Logger defaults to [slog.Default].
	Logger *slog.Logger

	// Now is the wall clock, [time.Now] by default. It only gives tokens a floor.
	Now func() time.Time

	// OnCommit, if set, is called for each pinned write that came in through this
	// node, with the time from its arrival to its result. It must not block.
	OnCommit func(time.Duration)

	offline bool // The node was opened by Admin, and keeps the folder's own settings.
}

// complete fills in the defaults and checks the rest.
func (c *Config) complete() error {
	c.PinBytes = cmp.Or(c.PinBytes, store.DefaultPinBytes)
	c.MaxValue = cmp.Or(c.MaxValue, store.DefaultMaxValue)
	c.PinPrefixes = prefix.Union([]string{store.PinPrefix}, c.PinPrefixes)
	c.Peers = distinct(c.Peers)
	c.Listen = cmp.Or(c.Listen, c.Addr)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	if c.Now == nil {
		c.Now = time.Now
	}
	err := c.checkPeers()
	if err != nil {
		return fmt.Errorf("%w: %w", ErrConfig, err)
	}
	return nil
}

var errNoAuthority = errors.New("peer TLS needs an authority of its own, or any public certificate would be let in")

func (c *Config) checkPeers() error {
	switch {
	case c.Listen == "" && len(c.Peers) == 0 && c.TLS == nil:
		return nil
	case c.Addr == "" || len(c.Peers) == 0:
		return errors.New("a cluster needs both this node's peer address and the list of peers")
	case !slices.Contains(c.Peers, c.Addr):
		return fmt.Errorf("the peers %q do not include this node's address %q", c.Peers, c.Addr)
	case c.Dir == "":
		return errors.New("a node of a cluster needs a data folder")
	case c.TLS != nil && c.TLS.RootCAs == nil:
		return errNoAuthority
	}
	for _, addr := range append([]string{c.Listen}, c.Peers...) {
		err := peers.CheckAddr(addr, c.TLS)
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *Config) settings() Settings {
	return Settings{PinBytes: c.PinBytes, MaxValue: c.MaxValue, PinPrefixes: c.PinPrefixes}
}

// distinct returns the addresses sorted, each once, and without the empty one.
func distinct(addrs []string) []string {
	sorted := slices.Compact(slices.Sorted(slices.Values(addrs)))
	return slices.DeleteFunc(sorted, func(addr string) bool { return addr == "" })
}

// LoadTLS reads the PEM files for [Config.TLS] or [Admin.TLS]. The certificate
// must be valid both for a server and for a client. With no keyFile, the key is in certFile.
func LoadTLS(certFile, keyFile, caFile string) (*tls.Config, error) {
	cert, err := certs.LoadPair(certFile, keyFile)
	if err != nil {
		return nil, fmt.Errorf("TLS between peers: %w", err)
	}
	roots, err := certs.LoadAuthorities(caFile)
	if err != nil {
		return nil, fmt.Errorf("TLS between peers: %w", err)
	}
	return &tls.Config{Certificates: []tls.Certificate{cert}, RootCAs: roots, MinVersion: tls.VersionTLS13}, nil
}
