package client_test

import (
	"context"
	"errors"
	"iter"
	"maps"
	"net"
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

// A member is a node of a cluster that has one store in place of Raft, so that
// a test can say how each node fails. Package tests has the real thing.
type member struct {
	*servertest.Server
	*proxy
	id     string
	shared *store.Store
	status atomic.Uint32 // a store.Status that every pinned operation gets
}

func (m *member) Report() iter.Seq2[string, string] {
	return maps.All(map[string]string{"cluster_id": m.id, "cluster_nodes": "3"})
}

func (m *member) Do(b *store.Batch) {
	status := store.Status(m.status.Load())
	for status != store.OK && len(b.Results) < len(b.Ops) {
		b.Results = append(b.Results, store.Result{Status: status, Value: []byte("no quorum")})
	}
	m.shared.Do(b)
}

func (m *member) Scan(bool) iter.Seq2[store.Item, error] { return m.shared.All() }
func (m *member) Stats() store.TableStats                { return m.shared.Stats().Pinned }
func (m *member) SetLimit(n int64) error                 { return m.shared.SetPinBytes(n) }
func (m *member) Observe(f func([]byte)) func()          { return m.shared.Observe(f) }

// startCluster adds three members to opts and to members.
func startCluster(t *testing.T, id string, opts *client.Options, members map[string]*member) {
	shared := got(store.New(store.Options{}))(t)
	t.Cleanup(func() { must(t, shared.Close()) })
	for range 3 {
		m := &member{id: id, shared: shared}
		m.Server = servertest.StartWith(t, store.Options{Pinned: m}, server.Config{Cluster: m})
		m.proxy = startProxy(t, m.Addr)
		members[m.addr], opts.Servers = m, append(opts.Servers, m.addr)
	}
}

func (m *member) stop() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = m.Server.Server.Shutdown(ctx)
}

func TestFailoverKeepsLeasesAndWaits(t *testing.T) {
	t.Parallel()
	for name, fail := range map[string]func(*member){
		"stopped":   (*member).stop,
		"silent":    func(m *member) { m.silent.Store(true) },
		"no quorum": func(m *member) { m.status.Store(uint32(store.Unavailable)) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			opts, members := at(), map[string]*member{}
			startCluster(t, "one", &opts, members)
			c, other, ctx := connect(t, opts), connect(t, opts), patient(t)
			owner := members[c.ServerFor("pin:m")]
			lease := got(c.Mutex("m", 4*time.Second).Lock(ctx))(t)
			waiting := later(func() (*client.Lease, error) { return other.Mutex("m", time.Minute).Lock(ctx) })
			waitForWaiters(t, connect(t, at(owner.Addr)), 1)
			fail(owner)

			// This client has never seen the owner.
			equal(t, "the fence", got(connect(t, opts).Mutex("m", time.Minute).Holder(ctx))(t).Fence, lease.Fence())
			time.Sleep(4 * time.Second)
			must(t, lease.Unlock(ctx))
			must(t, got(waiting())(t).Unlock(ctx))
		})
	}
}

func TestOnlyPinnedKeysMoveAndOnlyWithinTheirCluster(t *testing.T) {
	t.Parallel()
	opts, members := at(), map[string]*member{}
	startCluster(t, "one", &opts, members)
	startCluster(t, "two", &opts, members)
	c, ctx := connect(t, opts), patient(t)
	put(t, c, "pin:k", "v")
	listed := 0
	for _, err := range c.Keys(ctx, "pin:") {
		must(t, err)
		listed++
	}
	equal(t, "the number of keys listed", listed, 1)

	owner := members[c.ServerFor("pin:k")]
	owner.stop()
	equal(t, "the value", valueOf(t, c, "pin:k"), "v")
	for i := 0; ; i++ {
		if key := strconv.Itoa(i); c.ServerFor(key) == owner.addr {
			wantError(t, errOf(c.Get(ctx, key)), client.ErrUnavailable)
			break
		}
	}
	for _, m := range members {
		if m.id == owner.id {
			m.stop()
		}
	}
	for _, c := range []*client.Client{c, connect(t, opts)} {
		wantError(t, errOf(c.Get(ctx, "pin:k")), client.ErrUnavailable)
	}
}

// keyOn returns a pinned key that hashes to a server.
func keyOn(c *client.Client, addr string) string {
	for i := 0; ; i++ {
		if key := "pin:" + strconv.Itoa(i); c.ServerFor(key) == addr {
			return key
		}
	}
}

// The list has two nodes of a cluster of three and an independent server. To a
// client that cannot reach that server, it looks just like the whole cluster.
func TestClientsAgreeOnALockWhicheverServersTheyReach(t *testing.T) {
	t.Parallel()
	opts, members := at(), map[string]*member{}
	startCluster(t, "one", &opts, members)
	opts.Servers[2] = servertest.Start(t)
	all, ctx := connect(t, opts), patient(t)
	for _, addr := range opts.Servers {
		key := keyOn(all, addr)
		got(all.Mutex(key, time.Minute).TryLock(ctx))(t)
		for down := range 1 << len(opts.Servers) {
			some := opts
			some.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
				if down&(1<<slices.Index(opts.Servers, address)) != 0 {
					return nil, errors.New("unreachable")
				}
				return new(net.Dialer).DialContext(ctx, network, address)
			}
			err := errOf(connect(t, some).Mutex(key, time.Minute).TryLock(ctx))
			if bothNodes := down&3 == 0; !errors.Is(err, client.ErrLocked) && (bothNodes || !errors.Is(err, client.ErrUnavailable)) {
				t.Errorf("a second lock on %s, with the servers %03b down, gave %v", key, down, err)
			}
		}
	}
}

func TestIndependentServersWorkWithoutOneOfThem(t *testing.T) {
	t.Parallel()
	up, down := servertest.Start(t), testbed.FreeAddr(t)
	for _, opts := range []client.Options{at(up, down), at(up, down, servertest.Start(t))} {
		c := connect(t, opts)
		put(t, c, keyOn(c, up), "v")
		wantError(t, errOf(c.Get(patient(t), keyOn(c, down))), client.ErrUnavailable, down)
	}
}

// A node comes back without its cluster, as if it had been started without --peers.
func TestNodeThatLeftItsClusterGetsNoPinnedKey(t *testing.T) {
	t.Parallel()
	opts, members := at(), map[string]*member{}
	startCluster(t, "one", &opts, members)
	leaver, lone := opts.Servers[0], servertest.Start(t)
	var left atomic.Bool
	opts.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		if address == leaver && left.Load() {
			address = lone
		}
		return new(net.Dialer).DialContext(ctx, network, address)
	}
	c := connect(t, opts)
	key := keyOn(c, leaver)
	put(t, c, key, "v")
	left.Store(true)
	members[leaver].stop()
	for _, c := range []*client.Client{c, c, connect(t, opts)} {
		equal(t, "the value", valueOf(t, c, key), "v")
	}
}

func TestClusterErrorsKeepTheirMeaning(t *testing.T) {
	t.Parallel()
	opts, members := client.Options{Timeout: time.Second}, map[string]*member{}
	startCluster(t, "one", &opts, members)
	stock, ctx := connect(t, opts).Stock("s"), patient(t)
	must(t, stock.Create(ctx, 5))
	members[connect(t, opts).ServerFor("pin:s")].status.Store(uint32(store.Unknown))
	wantError(t, errOf(stock.Take(ctx, 1)), client.ErrOutcomeUnknown, "no quorum")
	equal(t, "the stock, which no other node was asked to take from", got(stock.Left(ctx))(t), 5)

	for _, m := range members {
		m.status.Store(uint32(store.Unavailable))
	}
	for _, err := range []error{errOf(stock.Take(ctx, 1)), errOf(stock.Left(ctx))} {
		if wantError(t, err, client.ErrUnavailable); errors.Is(err, client.ErrOutcomeUnknown) || ctx.Err() != nil {
			t.Errorf("got %v", err)
		}
	}
}

// A faulty is a node whose pinned operations get the statuses that are sent to it, in turn.
type faulty struct {
	member
	statuses chan store.Status
}

func (f *faulty) Do(b *store.Batch) {
	f.status.Store(uint32(store.OK))
	select {
	case status := <-f.statuses:
		f.status.Store(uint32(status))
	default:
	}
	f.member.Do(b)
}

func startFaulty(t *testing.T, statuses ...store.Status) client.Options {
	f := &faulty{statuses: make(chan store.Status, len(statuses))}
	for _, status := range statuses {
		f.statuses <- status
	}
	f.shared = got(store.New(store.Options{}))(t)
	t.Cleanup(func() { must(t, f.shared.Close()) })
	return at(servertest.StartWith(t, store.Options{Pinned: f}, server.Config{}).Addr)
}

func TestRefusalAfterAWriteDoesNotHideIt(t *testing.T) {
	t.Parallel()
	ctx := patient(t)

	// The add wins, and the read of its token is refused.
	opts := startFaulty(t, store.OK, store.Unavailable)
	opts.Classic = true
	must(t, got(connect(t, opts).Mutex("m", time.Hour).TryLock(ctx))(t).Unlock(ctx))

	// The claim's first write may yet land, and its repeat is refused.
	opts = startFaulty(t, store.OK, store.Unknown, store.OK, store.NoMemory, store.OK, store.NoMemory)
	wantError(t, errOf(connect(t, opts).Claim(ctx, "seat", "me", time.Hour)), client.ErrOutcomeUnknown)
}
