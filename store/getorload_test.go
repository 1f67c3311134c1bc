package store

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// A slowSource takes a second to give the number of the call.
type slowSource struct{ calls atomic.Int64 }

func (s *slowSource) load(ctx context.Context) ([]byte, error) {
	n := s.calls.Add(1)
	select {
	case <-time.After(time.Second):
		return strconv.AppendInt(nil, n, 10), nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func TestGetOrLoadLoadsOnceAndServesStale(t *testing.T) {
	for _, key := range []string{"k", "pin:k"} {
		synctest.Test(t, func(t *testing.T) {
			s, source := open(t, Options{}), new(slowSource)
			expect := func(want string, wait time.Duration) {
				t.Helper()
				start := time.Now()
				var callers sync.WaitGroup
				for range 10 {
					callers.Go(func() {
						got, err := s.GetOrLoad(t.Context(), key, LoadOptions{TTL: time.Minute, Stale: time.Minute}, source.load)
						if string(got) != want || err != nil || time.Since(start) != wait {
							t.Errorf("got %q, %v after %v, want %q after %v", got, err, time.Since(start), want, wait)
						}
					})
				}
				callers.Wait()
			}
			expect("1", time.Second)
			time.Sleep(59 * time.Second)
			expect("1", 0)
			time.Sleep(2 * time.Second)
			expect("1", 0) // stale
			time.Sleep(2 * time.Second)
			expect("2", 0)
			time.Sleep(2 * time.Minute)
			expect("3", time.Second)
			time.Sleep(61 * time.Second)
			expect("3", 0) // Close ends this refresh
		})
	}
}

func TestGetOrLoadOutlastsTheFirstCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, source := open(t, Options{}), new(slowSource)
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		go func() {
			if _, err := s.GetOrLoad(ctx, "k", LoadOptions{}, source.load); !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("the first caller got %v", err)
			}
		}()
		synctest.Wait()
		if got, err := s.GetOrLoad(t.Context(), "k", LoadOptions{}, source.load); string(got) != "2" || err != nil {
			t.Errorf("the second caller got %q, %v", got, err)
		}
	})
}

func TestGetOrLoadStoresNothingWrong(t *testing.T) {
	s := open(t, Options{})
	get := func(o LoadOptions, load func() ([]byte, error)) error {
		return errOf(s.GetOrLoad(t.Context(), "k", o, func(context.Context) ([]byte, error) { return load() }))
	}
	failure := errors.New("the database is away")
	wantError(t, get(LoadOptions{TTL: -1}, nil), ErrBadOption)
	wantError(t, get(LoadOptions{}, func() ([]byte, error) { return []byte("half"), failure }), failure)
	if err := get(LoadOptions{}, func() ([]byte, error) { panic("bug") }); err == nil || !strings.Contains(err.Error(), "bug") {
		t.Errorf("a panic gave %v", err)
	}
	wantError(t, errOf(s.Get("k")), ErrNotFound)
	noError(t, get(LoadOptions{}, func() ([]byte, error) { return []byte("older"), errOf(s.Set("k", []byte("newer"), 0)) }))
	wantValue(t, s, "k", "newer")
}
