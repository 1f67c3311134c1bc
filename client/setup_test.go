package client_test

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/memcas/memcas/client"
	"github.com/memcas/memcas/internal/testbed"
	"github.com/memcas/memcas/server/servertest"
)

func TestMain(m *testing.M) {
	if role := os.Getenv(roleVariable); role != "" {
		playRole(role, os.Args[1])
		return
	}
	// Most of these tests wait for a lease to run out, and need no core meanwhile.
	_ = flag.Set("test.parallel", "12")
	goleak.VerifyTestMain(withCommands{m})
}

// withCommands runs tests that may start the memcas command.
type withCommands struct{ m *testing.M }

func (w withCommands) Run() int { return testbed.Main(w.m) }

// onBoth runs a test on memcas and on memcached.
func onBoth(t *testing.T, test func(t *testing.T, opts client.Options)) {
	t.Parallel()
	t.Run("memcas", func(t *testing.T) {
		t.Parallel()
		test(t, at(servertest.Start(t)))
	})
	t.Run("memcached", func(t *testing.T) {
		t.Parallel()
		test(t, at(testbed.Memcached(t).Addr))
	})
}

// onMemcas runs a test of something that memcached does not have.
func onMemcas(t *testing.T, test func(t *testing.T, opts client.Options)) {
	t.Parallel()
	test(t, at(servertest.Start(t)))
}

// isMemcas tells the two runs of onBoth apart.
func isMemcas(t *testing.T) bool { return strings.HasSuffix(t.Name(), "/memcas") }

func at(servers ...string) client.Options { return client.Options{Servers: servers} }

func connect(t testing.TB, opts client.Options) *client.Client {
	t.Helper()
	c, err := client.New(opts)
	must(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

// within returns a context that ends after d.
func within(t testing.TB, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

func patient(t testing.TB) context.Context { return within(t, testbed.Patience) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// got returns a call's result, or stops the test: got(c.Get(ctx, key))(t).
func got[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		must(t, err)
		return value
	}
}

func errOf[T any](_ T, err error) error { return err }

func wantError(t testing.TB, err, want error, words ...string) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got the error %v, want %v", err, want)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Fatalf("the error %q does not name %q", err, word)
		}
	}
}

func equal[T comparable](t testing.TB, what string, have, want T) {
	t.Helper()
	if have != want {
		t.Fatalf("%s is %v, want %v", what, have, want)
	}
}

func put(t testing.TB, c *client.Client, key, value string) {
	t.Helper()
	must(t, c.Set(patient(t), client.Item{Key: key, Value: []byte(value)}, client.Forever))
}

func valueOf(t testing.TB, c *client.Client, key string) string {
	t.Helper()
	return string(got(c.Get(patient(t), key))(t).Value)
}

func stat(t testing.TB, c *client.Client, name string) int {
	t.Helper()
	return got(strconv.Atoi(got(c.Stats(patient(t), c.Servers()[0], ""))(t)[name]))(t)
}

// keyCount counts cache keys and pinned keys.
func keyCount(t testing.TB, c *client.Client) int {
	t.Helper()
	stats := got(c.Stats(patient(t), c.Servers()[0], ""))(t)
	return got(strconv.Atoi(stats["curr_items"]))(t) + got(strconv.Atoi(cmp.Or(stats["pinned_items"], "0")))(t)
}

// heapObjects counts the live objects of the whole process. A test that calls it must not run in parallel.
func heapObjects() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapObjects)
}

func waitForWaiters(t testing.TB, c *client.Client, n int) {
	t.Helper()
	testbed.Eventually(t, fmt.Sprint(n, " waiters"), func() bool { return stat(t, c, "curr_waiters") == n })
}

// crowd runs work on several goroutines of each of several clients.
func crowd(t *testing.T, opts client.Options, clients, each int, work func(c *client.Client, id int) error) {
	t.Helper()
	var wg sync.WaitGroup
	for i := range clients {
		c := connect(t, opts)
		for j := range each {
			wg.Go(func() {
				if err := work(c, i*each+j); err != nil {
					t.Error(err)
				}
			})
		}
	}
	wg.Wait()
	if t.Failed() {
		t.FailNow()
	}
}

// later starts a call, and returns a function that waits for its result.
func later[T any](call func() (T, error)) func() (T, error) {
	result := sync.OnceValues(call)
	go result() //nolint:errcheck // the caller gets it
	return result
}

func waitFor(t testing.TB, what string, done <-chan struct{}) {
	t.Helper()
	select {
	case <-done:
	case <-time.After(testbed.Patience):
		t.Fatalf("waited in vain for %s", what)
	}
}
