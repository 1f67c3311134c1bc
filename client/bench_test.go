package client_test

import (
	"context"
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"golang.org/x/sync/errgroup"

	"github.com/memcas/memcas/client"
	"github.com/memcas/memcas/internal/testbed"
)

// BenchmarkAgainstGomemcache compares the two clients on one memcas process with
// default settings, for values of 100 bytes:
//
//	go test ./client -run '^$' -bench AgainstGomemcache -count 5
//
// gomemcache may keep a connection for each goroutine, which is its best setting.
// Our calls have a context that can be cancelled, as those of a web server do.
func BenchmarkAgainstGomemcache(b *testing.B) {
	addr, ctx := testbed.Memcas(b).Addr, b.Context()
	ours, theirs := connect(b, at(addr)), memcache.New(addr)
	theirs.MaxIdleConns, theirs.Timeout = 64, 10*time.Second
	defer theirs.Close()
	keys, value := make([]string, 10_000), make([]byte, 100)
	for i := range keys {
		keys[i] = "key:" + strconv.Itoa(i)
		put(b, ours, keys[i], string(value))
	}
	calls := []struct {
		name string
		call func(ctx context.Context, key string) error
	}{
		{"op=get/client=gomemcache", func(_ context.Context, key string) error { return errOf(theirs.Get(key)) }},
		{"op=get/client=memcas", func(ctx context.Context, key string) error { return errOf(ours.Get(ctx, key)) }},
		{"op=set/client=gomemcache", func(_ context.Context, key string) error { return theirs.Set(&memcache.Item{Key: key, Value: value}) }},
		{"op=set/client=memcas", func(ctx context.Context, key string) error {
			return ours.Set(ctx, client.Item{Key: key, Value: value}, client.Forever)
		}},
	}
	for _, goroutines := range []int{1, 64} {
		for _, c := range calls {
			b.Run(fmt.Sprintf("goroutines=%d/%s", goroutines, c.name), func(b *testing.B) {
				b.ReportAllocs()
				var group errgroup.Group
				for first := range goroutines {
					group.Go(func() (err error) {
						ctx, cancel := context.WithCancel(ctx)
						defer cancel()
						for i := first; i < b.N && err == nil; i += goroutines {
							err = c.call(ctx, keys[i%len(keys)])
						}
						return err
					})
				}
				must(b, group.Wait())
				b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "calls/s")
			})
		}
	}
}
