package client_test

import (
	"bytes"
	"context"
	"errors"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/memcas/memcas/client"
	"github.com/memcas/memcas/server/servertest"
)

// A filteredConn lets a test see each write before it leaves, and fail it. Go cannot
// compare or hash such a value, so the client must not try to.
type filteredConn struct {
	net.Conn
	filter func(request []byte) error
}

func (c filteredConn) Write(p []byte) (int, error) {
	if err := c.filter(p); err != nil {
		return 0, err
	}
	return c.Conn.Write(p)
}

func dialFiltered(filter func(request []byte) error) func(context.Context, string, string) (net.Conn, error) {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		return filteredConn{conn, filter}, err
	}
}

func TestFailedLockIsReleasedWhenAHungServerComesBack(t *testing.T) {
	t.Parallel()
	opts, ctx := at(servertest.Start(t)), patient(t)
	direct := connect(t, opts)
	opts.Timeout = 2 * time.Second // a request that the proxy has swallowed takes so long
	c, p := throughProxy(t, opts)
	first := got(direct.Mutex("m", time.Hour).Lock(ctx))(t)
	waitContext, cancel := context.WithCancel(ctx)
	waiting := later(func() (*client.Lease, error) { return c.Mutex("m", time.Hour).Lock(waitContext) })
	waitForWaiters(t, direct, 1)
	p.silent.Store(true)
	must(t, first.Unlock(ctx))
	cancel()
	wantError(t, errOf(waiting()), client.ErrNoReply)
	wantError(t, errOf(direct.Mutex("m", time.Hour).TryLock(ctx)), client.ErrLocked)

	p.silent.Store(false)
	got(direct.Mutex("m", time.Hour).Lock(ctx))(t)
}

func TestCleanupOfALostGrantSparesTheNextGrant(t *testing.T) {
	t.Parallel()
	opts, ctx := at(servertest.Start(t)), patient(t)
	direct := connect(t, opts)
	var lost, granted atomic.Bool
	filter := func(request []byte) error {
		switch {
		case bytes.Contains(request, []byte(`"touch"`)) && !lost.Swap(true):
			return direct.Delete(ctx, "pin:m")
		case bytes.Contains(request, []byte(`"delete"`)) && !granted.Load():
			return errors.New("the network is down")
		}
		return nil
	}
	opts.Dial = dialFiltered(filter)
	const length = 6 * time.Second
	c, first := connect(t, opts), got(direct.Mutex("m", time.Hour).Lock(ctx))(t)
	waiting := later(func() (*client.Lease, error) { return c.Mutex("m", length).Lock(ctx) })
	waitForWaiters(t, direct, 1)
	time.Sleep(length / 4) // after so long a wait, a grant is renewed before it is trusted
	must(t, first.Unlock(ctx))
	lease := got(waiting())(t)
	granted.Store(true)
	equal(t, "whether the first grant was lost", lost.Load(), true)

	time.Sleep(300 * time.Millisecond)
	wantError(t, errOf(direct.Mutex("m", time.Hour).TryLock(ctx)), client.ErrLocked)
	must(t, lease.Unlock(ctx))
}

// The first add gets no reply, and arrives late. Some time later another add gets no
// reply, and the client finds its own name in the key. That lease is no longer new.
func TestLeaseFromALateAddIsRenewedBeforeItIsTrusted(t *testing.T) {
	t.Parallel()
	const length = 4 * time.Second
	opts, ctx := at(servertest.Start(t)), patient(t)
	direct := connect(t, opts)
	late, tries := client.Item{Key: "pin:m"}, 0
	var lateToken atomic.Uint64
	opts.Classic = true
	opts.Dial = dialFiltered(func(request []byte) error {
		if !bytes.HasPrefix(request, []byte("add ")) {
			return nil
		}
		tries++
		switch tries {
		case 1:
			late.Value = bytes.Clone(bytes.Split(request, []byte("\r\n"))[1])
			return errors.New("the request is delayed")
		case 2:
			addErr := direct.Add(ctx, late, client.Forever)
			stored, getErr := direct.Get(ctx, late.Key)
			lateToken.Store(stored.Token)
			time.Sleep(length / 4)
			return errors.Join(addErr, getErr)
		case 3:
			return errors.New("the request is lost")
		}
		return nil
	})
	got(connect(t, opts).Mutex("m", length).Lock(ctx))(t)
	if item, _ := direct.Get(ctx, late.Key); item.Token == lateToken.Load() {
		t.Error("Lock returned a lease that has not been renewed since the late add")
	}
}
