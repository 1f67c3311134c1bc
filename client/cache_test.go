package client_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/memcas/memcas/client"
	"github.com/memcas/memcas/internal/testbed"
	"github.com/memcas/memcas/server"
	"github.com/memcas/memcas/server/servertest"
	"github.com/memcas/memcas/store"
)

func TestEverydayCommands(t *testing.T) {
	onBoth(t, func(t *testing.T, opts client.Options) {
		c, ctx := connect(t, opts), patient(t)
		for _, key := range []string{"k", "pin:k"} {
			item := client.Item{Key: key, Value: []byte("b"), Flags: 7}
			for _, err := range []error{c.Replace(ctx, item, time.Hour), c.Append(ctx, key, nil), c.Prepend(ctx, key, nil)} {
				wantError(t, err, client.ErrNotStored, key)
			}
			wantError(t, c.Touch(ctx, key, time.Hour), client.ErrCacheMiss)
			wantError(t, errOf(c.GetAndTouch(ctx, key, time.Hour)), client.ErrCacheMiss)
			put(t, c, key, "old")
			must(t, errors.Join(c.Replace(ctx, item, time.Minute), c.Append(ctx, key, []byte("c")), c.Prepend(ctx, key, []byte("a"))))

			must(t, c.Touch(ctx, key, time.Hour))
			equal(t, "the TTL", got(c.Inspect(ctx, key))(t).TTL.Round(time.Minute), time.Hour)
			item = got(c.GetAndTouch(ctx, key, client.Forever))(t)
			equal(t, "the item", fmt.Sprintf("%s %d", item.Value, item.Flags), "abc 7")
			equal(t, "the TTL", got(c.Inspect(ctx, key))(t).TTL, client.Forever)
			must(t, c.CompareAndSwap(ctx, item, time.Hour))
		}
	})
}

func TestBatchesSpanServersAndReportEachFailure(t *testing.T) {
	t.Parallel()
	c, ctx := connect(t, at(servertest.Start(t), testbed.Memcached(t).Addr, servertest.Start(t))), patient(t)
	var keys []string
	var items []client.Item
	for i := range 3000 {
		key := []string{"k", "pin:k"}[i%2] + strconv.Itoa(i)
		keys, items = append(keys, key), append(items, client.Item{Key: key, Value: []byte(strings.Repeat(key, 20))})
	}
	must(t, c.SetMulti(ctx, items[2:], time.Hour))
	found := got(c.GetMulti(ctx, keys))(t)
	equal(t, "the number of hits", len(found), len(keys)-2)
	for _, item := range items[2:] {
		equal(t, "the value", string(found[item.Key].Value), string(item.Value))
	}

	var b client.Batch
	b.Add(items[0], time.Hour)
	b.Add(items[2], time.Hour)
	b.Replace(items[1], time.Hour)
	b.CompareAndSwap(found[keys[3]], time.Hour)
	b.CompareAndSwap(found[keys[3]], time.Hour)
	b.Touch(keys[4], time.Hour)
	b.Delete(keys[1])
	failure, _ := errors.AsType[*client.BatchError](c.Write(ctx, &b))
	for i, want := range []error{nil, client.ErrNotStored, client.ErrNotStored, nil, client.ErrCASConflict, nil, client.ErrCacheMiss} {
		wantError(t, failure.Errors[i], want)
	}
	must(t, c.DeleteMulti(ctx, keys))
	equal(t, "the number of hits", len(got(c.GetMulti(ctx, keys))(t)), 0)
	equal(t, "the hits for no keys", len(got(c.GetMulti(ctx, nil))(t)), 0)
}

func TestGetMultiGivesWhatItCanWithoutAServer(t *testing.T) {
	t.Parallel()
	up, down := servertest.Start(t), testbed.FreeAddr(t)
	c := connect(t, at(up, down))
	keys := []string{keyOn(c, down), keyOn(c, up)}
	put(t, c, keys[1], "v")
	found, err := c.GetMulti(patient(t), keys)
	wantError(t, err, client.ErrUnavailable, down, "1 of 2")
	equal(t, "the value", string(found[keys[1]].Value), "v")
}

func TestGomemcachePlacementKeepsHitsAndPinnedKeys(t *testing.T) {
	t.Parallel()
	start := func() string {
		return servertest.StartWith(t, store.Options{PinPrefixes: []string{"lock:"}}, server.Config{}).Addr
	}
	heavy := start()
	servers := []string{start(), heavy, testbed.Memcached(t).Addr, heavy}
	theirs := memcache.New(servers...)
	theirs.Timeout = testbed.Patience
	defer theirs.Close()
	c := connect(t, client.Options{Servers: servers, GomemcachePlacement: true})
	for i := range 50 {
		key := strconv.Itoa(i)
		must(t, theirs.Set(&memcache.Item{Key: key, Value: []byte(key)}))
		equal(t, "the value", valueOf(t, c, key), key)
	}

	usual := connect(t, at(servers[:2]...))
	for i := range 10 {
		key := []string{"pin:", "lock:"}[i%2] + strconv.Itoa(i)
		put(t, usual, key, key)
		equal(t, "the value", valueOf(t, connect(t, client.Options{Servers: servers[:2], GomemcachePlacement: true}), key), key)
	}
}

func TestHookSeesEachCallAndPassesItsContextOn(t *testing.T) {
	t.Parallel()
	type spanKey struct{}
	var seen []string
	opts := at(servertest.Start(t))
	opts.Hook = func(ctx context.Context, call, key string) (context.Context, func(error)) {
		parent := ctx.Value(spanKey{})
		return context.WithValue(ctx, spanKey{}, call), func(err error) {
			seen = append(seen, fmt.Sprintf("%v>%s %s %v", parent, call, key, errors.Is(err, client.ErrCacheMiss)))
		}
	}
	c, ctx := connect(t, opts), patient(t)
	wantError(t, errOf(c.Get(ctx, "k")), client.ErrCacheMiss)
	got(c.GetOrLoad(ctx, "k", client.LoadOptions{TTL: time.Hour}, func(context.Context) ([]byte, error) { return nil, nil }))(t)
	must(t, got(c.Mutex("m", time.Minute).Lock(ctx))(t).Unlock(ctx))
	equal(t, "the calls", strings.Join(seen, ", "),
		"<nil>>get k true, get or load>load k false, <nil>>get or load k false, <nil>>lock pin:m false, <nil>>unlock pin:m false")
}

func TestGetOrLoadLoadsOnceAcrossClients(t *testing.T) {
	onBoth(t, func(t *testing.T, opts client.Options) {
		var loads atomic.Int64
		crowd(t, opts, 4, 8, func(c *client.Client, _ int) error {
			value, err := c.GetOrLoad(patient(t), "k", client.LoadOptions{TTL: time.Hour}, func(context.Context) ([]byte, error) {
				time.Sleep(100 * time.Millisecond)
				return fmt.Append(nil, loads.Add(1)), nil
			})
			if string(value) != "1" {
				return fmt.Errorf("got %q, %w", value, err)
			}
			return nil
		})
		equal(t, "the loads", loads.Load(), 1)
		equal(t, "the value for a plain read", valueOf(t, connect(t, opts), "k"), "1")
	})
}

func TestGetOrLoadServesTheStaleValueDuringOneRefresh(t *testing.T) {
	onBoth(t, func(t *testing.T, opts client.Options) {
		c, ctx := connect(t, opts), patient(t)
		policy := client.LoadOptions{TTL: time.Hour, Stale: time.Hour}
		must(t, c.Set(ctx, client.Item{Key: "k", Value: []byte("stale")}, time.Minute))
		var loads atomic.Int64
		proceed := make(chan struct{})
		load := func(ctx context.Context) ([]byte, error) {
			loads.Add(1)
			<-proceed
			return []byte("fresh"), ctx.Err()
		}
		for _, c := range []*client.Client{c, c, connect(t, opts)} {
			equal(t, "the value", string(got(c.GetOrLoad(ctx, "k", policy, load))(t)), "stale")
		}
		close(proceed)
		testbed.Eventually(t, "the refresh", func() bool { return string(got(c.GetOrLoad(ctx, "k", policy, load))(t)) == "fresh" })
		equal(t, "the loads", loads.Load(), 1)
	})
}

func TestGetOrLoadKeepsNothingForTheCallsDuringARefresh(t *testing.T) {
	c := connect(t, at(servertest.Start(t)))
	must(t, c.Set(patient(t), client.Item{Key: "k", Value: []byte("stale")}, 30*time.Minute))
	hang := func(ctx context.Context) ([]byte, error) {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	heapAfter := func(calls int) int {
		for range calls {
			got(c.GetOrLoad(t.Context(), "k", client.LoadOptions{TTL: time.Hour, Stale: time.Hour}, hang))(t)
		}
		return heapObjects()
	}
	const calls = 5000
	before := heapAfter(10)
	if kept := heapAfter(calls) - before; kept > calls/2 {
		t.Errorf("%d calls left %d objects on the heap", calls, kept)
	}
}

func TestGetOrLoadOutlivesItsLoaderAndItsServer(t *testing.T) {
	t.Parallel()
	c, ctx, policy := connect(t, at(servertest.Start(t))), patient(t), client.LoadOptions{TTL: time.Hour}
	works := func(context.Context) ([]byte, error) { return []byte("v"), nil }
	broken := errors.New("no database")
	wantError(t, errOf(c.GetOrLoad(ctx, "k", policy, func(context.Context) ([]byte, error) { return nil, broken })), broken)
	if _, err := c.GetOrLoad(ctx, "k", policy, func(context.Context) ([]byte, error) { panic("oops") }); !strings.Contains(fmt.Sprint(err), "oops") {
		t.Errorf("a panic gave %v", err)
	}

	leaving, leave := context.WithCancel(ctx)
	started := make(chan struct{})
	first := later(func() ([]byte, error) {
		return c.GetOrLoad(leaving, "k", policy, func(ctx context.Context) ([]byte, error) {
			close(started)
			<-ctx.Done()
			return nil, ctx.Err()
		})
	})
	waitFor(t, "the load", started)
	second := later(func() ([]byte, error) { return c.GetOrLoad(ctx, "k", policy, works) })
	leave()
	wantError(t, errOf(first()), context.Canceled)
	equal(t, "the second caller's value", string(got(second())(t)), "v")

	equal(t, "the value without a server", string(got(connect(t, at(testbed.FreeAddr(t))).GetOrLoad(ctx, "k", policy, works))(t)), "v")
}

func TestGetOrLoadKeepsAValueFreshForItsTTL(t *testing.T) {
	t.Parallel()
	c, ctx := connect(t, at(servertest.Start(t))), patient(t)
	var loadedAt []time.Time
	var mu sync.Mutex
	testbed.Eventually(t, "a second load", func() bool {
		value := got(c.GetOrLoad(ctx, "k", client.LoadOptions{TTL: time.Second, Stale: time.Hour}, func(context.Context) ([]byte, error) {
			mu.Lock()
			defer mu.Unlock()
			loadedAt = append(loadedAt, time.Now())
			return fmt.Append(nil, len(loadedAt)), nil
		}))(t)
		return string(value) != "1"
	})
	mu.Lock()
	defer mu.Unlock()
	if fresh := loadedAt[1].Sub(loadedAt[0]); fresh < time.Second {
		t.Errorf("the value was fresh for %v", fresh)
	}
}
