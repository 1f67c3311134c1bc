package cluster

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"github.com/memcas/memcas/internal/certs"
	"github.com/memcas/memcas/store"
)

// Errors of [Open], [Recover] and [Admin], for [errors.Is].
var (
	ErrConfig      = errors.New("bad cluster configuration")
	ErrInUse       = errors.New("another server is using the folder")
	ErrDamaged     = errors.New("damaged data")
	ErrNewerFormat = errors.New("written by a newer memcas")
	// ErrSettings means that the budget or the prefixes do not suit the data held.
	ErrSettings = errors.New("the settings do not suit the pinned data")
)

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

	// TLS holds this node's certificate, and in RootCAs the authority of all
	// peers and administrators. It is needed beyond loopback. See [LoadTLS].
	TLS *tls.Config

	// Logger defaults to [slog.Default].
	Logger *slog.Logger

	// Now is the wall clock, [time.Now] by default. It only gives tokens a floor.
	Now func() time.Time

	offline   bool                            // opened by Admin: keep the folder's own settings
	freeBytes func(dir string) (int64, error) // tests fill the disk with it
}

// complete fills in the defaults and checks the rest.
func (c *Config) complete() error {
	c.PinBytes = cmp.Or(c.PinBytes, store.DefaultPinBytes)
	c.MaxValue = cmp.Or(c.MaxValue, store.DefaultMaxValue)
	c.PinPrefixes = sortedSet(append([]string{store.PinPrefix}, c.PinPrefixes...))
	c.Peers = sortedSet(c.Peers)
	c.Listen = cmp.Or(c.Listen, c.Addr)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	if c.Now == nil {
		c.Now = time.Now
	}
	if c.freeBytes == nil {
		c.freeBytes = freeBytes
	}
	if err := c.checkPeers(); err != nil {
		return fmt.Errorf("%w: %w", ErrConfig, err)
	}
	return nil
}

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
		return errors.New("peer TLS needs an authority of its own, or any public certificate would be let in")
	}
	for _, addr := range append([]string{c.Listen}, c.Peers...) {
		if err := checkAddr(addr, c.TLS); err != nil {
			return err
		}
	}
	return nil
}

// checkAddr accepts a HOST:PORT that is on loopback or protected by TLS.
func checkAddr(addr string, secure *tls.Config) error {
	host, port, err := net.SplitHostPort(addr)
	if n, portErr := strconv.ParseUint(port, 10, 16); err != nil || portErr != nil || n == 0 {
		return fmt.Errorf("the peer address %q is not HOST:PORT", addr)
	}
	ip, _ := netip.ParseAddr(host) // a name gives the zero address, which is not loopback
	if secure == nil && host != "localhost" && !ip.IsLoopback() {
		return fmt.Errorf("the peer address %q is beyond loopback, which needs TLS: a peer certificate, its key and their authority", addr)
	}
	return nil
}

func (c *Config) settings() Settings {
	return Settings{PinBytes: c.PinBytes, MaxValue: c.MaxValue, PinPrefixes: c.PinPrefixes}
}

func sortedSet(s []string) []string { return slices.Compact(slices.Sorted(slices.Values(s))) }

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
