package client_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/memcas/memcas/client"
	"github.com/memcas/memcas/internal/testbed"
	"github.com/memcas/memcas/server"
	"github.com/memcas/memcas/server/servertest"
	"github.com/memcas/memcas/store"
)

func TestPlainCommands(t *testing.T) {
	onBoth(t, func(t *testing.T, opts client.Options) {
		c, ctx := connect(t, opts), patient(t)
		item := client.Item{Key: "clé", Value: []byte("10"), Flags: 1<<32 - 1}
		wantError(t, errOf(c.Get(ctx, item.Key)), client.ErrCacheMiss, item.Key)
		wantError(t, errOf(c.Incr(ctx, item.Key, 1)), client.ErrCacheMiss)
		must(t, c.Add(ctx, item, client.Forever))
		wantError(t, c.Add(ctx, item, client.Forever), client.ErrNotStored)
		d := got(c.Inspect(ctx, item.Key))(t)
		equal(t, "the details", fmt.Sprintln(string(d.Value), d.Flags, d.TTL, d.Pinned), fmt.Sprintln("10", item.Flags, client.Forever, false))
		must(t, c.CompareAndSwap(ctx, d.Item, time.Hour))
		wantError(t, c.CompareAndSwap(ctx, d.Item, time.Hour), client.ErrCASConflict)
		equal(t, "the sum", got(c.Incr(ctx, item.Key, 5))(t), 15)
		equal(t, "the difference", got(c.Decr(ctx, item.Key, 20))(t), 0)
		equal(t, "the value as a counter", got(c.WithPrefix("").Counter(item.Key, time.Hour).Value(ctx))(t), 0)
		must(t, c.Delete(ctx, item.Key))
		wantError(t, c.Delete(ctx, item.Key), client.ErrCacheMiss)
		wantError(t, c.CompareAndSwap(ctx, d.Item, time.Hour), client.ErrCacheMiss)
	})
}

func TestKeysAndPinPrefixes(t *testing.T) {
	t.Parallel()
	start := func() string {
		return servertest.StartWith(t, store.Options{PinPrefixes: []string{"a,b+:"}}, server.Config{}).Addr
	}
	c := connect(t, at(start(), start()))
	var want, listed []string
	for i := range 300 {
		want = append(want, "a,b+:%"+strconv.Itoa(i))
		put(t, c, want[i], "0")
		put(t, c, "other"+strconv.Itoa(i), "")
	}
	for info, err := range c.Keys(patient(t), "a,") {
		must(t, err)
		equal(t, "the entry", fmt.Sprint(info.Pinned, info.Server), fmt.Sprint(true, c.ServerFor(info.Key)))
		listed = append(listed, info.Key)
	}
	slices.Sort(want)
	slices.Sort(listed)
	if !slices.Equal(listed, want) {
		t.Errorf("listed %q", listed)
	}
	for _, err := range c.Keys(patient(t), "") {
		must(t, err)
		break
	}
	wantError(t, errOf(c.Decr(patient(t), want[0], 1)), client.ErrOutOfRange)
}

func TestLogin(t *testing.T) {
	t.Parallel()
	check := func(t *testing.T, addr string) {
		opts := at(addr)
		wantError(t, errOf(connect(t, opts).Get(patient(t), "k")), client.ErrLogin)
		opts.User, opts.Password = "app", "wrong"
		wantError(t, errOf(connect(t, opts).Get(patient(t), "k")), client.ErrLogin, "app")
		opts.Password = "secret"
		c := connect(t, opts)
		put(t, c, "k", "v")
		equal(t, "the reply on a connection of our own", testbed.Wrap(t, got(c.Dial(patient(t), addr))(t)).Ask("delete k"), "DELETED")
	}
	t.Run("memcas", func(t *testing.T) {
		check(t, servertest.StartWith(t, store.Options{}, server.Config{
			Authenticate: func(user, password []byte) bool { return string(user) == "app" && string(password) == "secret" },
		}).Addr)
	})
	t.Run("memcached", func(t *testing.T) {
		users := filepath.Join(t.TempDir(), "users")
		must(t, os.WriteFile(users, []byte("app:secret\n"), 0o600))
		check(t, testbed.Memcached(t, "-Y", users).Addr)
	})
}

// A text login is a set, which a server that wants no login takes at its word.
func TestNeedlessLoginStoresNoPassword(t *testing.T) {
	onBoth(t, func(t *testing.T, opts client.Options) {
		open := connect(t, opts)
		put(t, open, "login", "someone's data")
		opts.User, opts.Password = "app", "secret"
		equal(t, "the value", valueOf(t, connect(t, opts), "login"), "someone's data")
		wantError(t, errOf(open.Get(patient(t), "memcas-login")), client.ErrCacheMiss)
	})
}

func TestTLSAndUnixSockets(t *testing.T) {
	t.Parallel()
	s, certs := servertest.StartWith(t, store.Options{}, server.Config{}), testbed.NewCerts(t)
	config := certs.ServerConfig()
	config.ClientAuth = tls.RequireAndVerifyClientCert
	secure := got(tls.Listen("tcp", "127.0.0.1:0", config))(t)
	local := got(net.Listen("unix", filepath.Join(t.TempDir(), "s")))(t)
	for _, listener := range []net.Listener{secure, local} {
		go s.Server.Serve(listener) //nolint:errcheck // it ends with the server
	}
	contend(t, at(local.Addr().String()))
	opts := at(secure.Addr().String())
	opts.TLS = certs.ClientConfig()
	contend(t, opts)

	opts.TLS = testbed.NewCerts(t).ClientConfig()
	wantError(t, connect(t, opts).Delete(patient(t), "k"), client.ErrUnavailable, "certificate")

	opts.TLS = nil
	wantError(t, connect(t, opts).Delete(patient(t), "k"), client.ErrUnavailable, "requires TLS")
	opts.User, opts.Password = "app", "secret"
	wantError(t, connect(t, opts).Delete(patient(t), "k"), client.ErrUnavailable, "requires TLS")
}

func TestClassicOptionSendsOnlyClassicCommands(t *testing.T) {
	t.Parallel()
	p := startProxy(t, servertest.Start(t))
	forbidden := p.arm(cutReply, []string{"m", "stats"})
	contend(t, client.Options{Servers: []string{p.addr}, Classic: true})
	if p.trap.Load() != forbidden {
		t.Error("the client sent stats or a meta command")
	}
}

func TestConnectionsThatDiedInThePoolCostNothing(t *testing.T) {
	t.Parallel()
	// A connection that was used within the last millisecond is not checked.
	rest := func() { time.Sleep(2 * time.Millisecond) }
	s := testbed.Memcached(t)
	c := connect(t, at(s.Addr))
	put(t, c, "k", "v")
	s = s.Restart()
	rest()
	put(t, c, "k", "v")
	s.Kill()
	rest()
	err := c.Delete(patient(t), "k")
	wantError(t, err, client.ErrUnavailable, s.Addr)
	if errors.Is(err, client.ErrOutcomeUnknown) {
		t.Errorf("nothing was sent, but the error is %v", err)
	}
}

func TestNameIsResolvedAtEachDial(t *testing.T) {
	t.Parallel()
	old := servertest.StartWith(t, store.Options{}, server.Config{})
	var target atomic.Pointer[string]
	target.Store(&old.Addr)
	c := connect(t, client.Options{Servers: []string{"cache"}, Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
		if address != "cache:11211" {
			return nil, fmt.Errorf("asked for %s", address)
		}
		conn, err := new(net.Dialer).DialContext(ctx, network, *target.Load())
		return struct{ net.Conn }{conn}, err // as a tunnel would, it hides the socket
	}})
	put(t, c, "k", "old")
	target.Store(new(servertest.Start(t)))
	must(t, old.Server.Shutdown(patient(t)))
	wantError(t, errOf(c.Get(patient(t), "k")), client.ErrCacheMiss)
}

func TestHashingIsEvenConsistentAndFixed(t *testing.T) {
	t.Parallel()
	three, four := connect(t, at("a", "b", "c")), connect(t, at("d", "c:11211", "b", "a"))
	shares, pattern := make(map[string]int), ""
	for i := range 8000 {
		key := "key" + strconv.Itoa(i)
		before, after := three.ServerFor(key), four.ServerFor(key)
		if shares[after]++; after != before && after != "d:11211" {
			t.Fatalf("%s moved from %s to %s", key, before, after)
		}
		pattern += after[:1]
	}
	for _, server := range four.Servers() {
		if n := shares[server]; n < 1800 || n > 2200 {
			t.Errorf("%s has %d of 8000 keys", server, n)
		}
	}
	equal(t, "the placement, which other versions rely on", pattern[:16], "cacacbcabdbadabb")
}

func TestBadOptions(t *testing.T) {
	t.Parallel()
	for names, opts := range map[string]client.Options{
		"a:port":   at("a:port"),
		"a,b":      at("a,b"),
		`""`:       at(""),
		"URL":      at("tcp://a:1"),
		"twice":    at("a", "a:11211"),
		"Timeout":  {Timeout: -1},
		"MaxConns": {MaxConns: -1},
		"no User":  {Password: "p"},
		"space":    {User: "a b"},
	} {
		wantError(t, errOf(client.New(opts)), client.ErrInvalid, names)
	}
}

func TestListingByPrefixIsFilteredOnTheServer(t *testing.T) {
	t.Parallel()
	c, p := throughProxy(t, at(servertest.Start(t)))
	put(t, c, "a+b:1", "")
	put(t, c, "a", "")
	request := p.arm(holdRequest, []string{"lru_crawler metadump prefix a+b"})
	close(request.letGo)
	equal(t, "the listing", fmt.Sprint(listKeys(patient(t), c, "a+b")), "[a+b:1] <nil>")
	waitFor(t, "the request with the prefix", request.sprung)
}
