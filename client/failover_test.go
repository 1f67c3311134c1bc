package client_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"net"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/memcas/memcas/client"
	"github.com/memcas/memcas/internal/testbed"
	"github.com/memcas/memcas/server"
	"github.com/memcas/memcas/server/servertest"
	"github.com/memcas/memcas/store"
)

// A sharedLog stands in for Raft: one replica that several nodes apply to in turn.
type sharedLog struct {
	*store.Replica
	mu    sync.Mutex
	start time.Time
}

func newSharedLog(t *testing.T) *sharedLog {
	l := &sharedLog{Replica: got(store.NewReplica(16<<20, 1<<20))(t), start: time.Now()}
	t.Cleanup(func() { must(t, l.Close()) })
	return l
}

// A member is a node of such a cluster, so that a test can say how each node
// fails. Package tests has the real thing.
type member struct {
	*sharedLog
	*proxy
	Server *servertest.Server
	id     string
	origin uint64
	status atomic.Uint32     // a store.Status that every pinned operation gets
	script chan store.Status // statuses for the next batches, which come before that
}

func (m *member) Report() iter.Seq2[string, string] {
	return maps.All(map[string]string{"cluster_id": m.id, "cluster_nodes": "3"})
}

func (m *member) Do(b *store.Batch) {
	status := store.Status(m.status.Load())
	select {
	case status = <-m.script:
	default:
	}
	for status != store.OK && len(b.Results) < len(b.Ops) {
		b.Results = append(b.Results, store.Result{Status: status, Value: []byte("no quorum")})
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	b.Origin = m.origin
	m.Apply(b, time.Since(m.start), 0)
}

func (m *member) Submit(b *store.Batch, done func()) {
	m.Do(b)
	done()
}

func (m *member) GroupCommit(submit func() bool) { submit() }

func (m *member) Defer(f func()) { go f() }

func (m *member) WatchPrefixes(f func([]string, bool)) func() {
	f(nil, true)
	return func() {}
}

// startCluster adds three members to opts and to members.
func startCluster(t *testing.T, id string, opts *client.Options, members map[string]*member) {
	shared := newSharedLog(t)
	for i := range uint64(3) {
		m := &member{id: id, sharedLog: shared, origin: i + 1}
		m.Server = servertest.StartWith(t, store.Options{Pinned: m}, server.Config{Cluster: m})
		m.proxy = startProxy(t, m.Server.Addr)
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
			waitForWaiters(t, connect(t, at(owner.Server.Addr)), 1)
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
	equal(t, "the pinned keys without a node", fmt.Sprint(listKeys(ctx, c, "pin:")), "[pin:k] <nil>")
	keys, err := listKeys(ctx, c, "")
	equal(t, "all keys without a node", fmt.Sprint(keys), "[pin:k]")
	wantError(t, err, client.ErrUnavailable, owner.addr) // its cache keys are missing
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

func listKeys(ctx context.Context, c *client.Client, prefix string) (keys []string, _ error) {
	for info, err := range c.Keys(ctx, prefix) {
		if err != nil {
			return keys, err
		}
		keys = append(keys, info.Key)
	}
	return keys, nil
}

func TestNewClientListsPinnedKeysWithAnyNodeDown(t *testing.T) {
	t.Parallel()
	for down := range 3 {
		opts, members := at(), map[string]*member{}
		startCluster(t, "one", &opts, members)
		put(t, connect(t, opts), "pin:k", "v")
		members[opts.Servers[down]].stop()
		equal(t, "the listing", fmt.Sprint(listKeys(patient(t), connect(t, opts), "pin:")), "[pin:k] <nil>")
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
	equal(t, "the stock after another node was asked", got(stock.Take(ctx, 1))(t), 4)

	for _, m := range members {
		m.status.Store(uint32(store.Unknown))
	}
	err := errOf(stock.Take(within(t, 1500*time.Millisecond), 1))
	wantError(t, err, client.ErrOutcomeUnknown, "no quorum")
	wantError(t, err, context.DeadlineExceeded)

	for _, m := range members {
		m.status.Store(uint32(store.Unavailable))
	}
	for _, err := range []error{errOf(stock.Take(ctx, 1)), errOf(stock.Left(ctx))} {
		wantError(t, err, client.ErrUnavailable)
		if errors.Is(err, client.ErrOutcomeUnknown) || ctx.Err() != nil {
			t.Errorf("got %v", err)
		}
	}
}

// startFaulty starts a server whose pinned operations get the given statuses, in turn.
func startFaulty(t *testing.T, statuses ...store.Status) client.Options {
	m := &member{sharedLog: newSharedLog(t), script: make(chan store.Status, len(statuses))}
	for _, status := range statuses {
		m.script <- status
	}
	return at(servertest.StartWith(t, store.Options{Pinned: m}, server.Config{}).Addr)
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
	opts.Classic = true
	wantError(t, errOf(connect(t, opts).Claim(ctx, "seat", "me", time.Hour)), client.ErrOutcomeUnknown)
}
