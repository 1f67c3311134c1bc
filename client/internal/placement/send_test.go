package placement

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/memcas/memcas/client/internal/conn"
	"github.com/memcas/memcas/client/internal/errs"
	"github.com/memcas/memcas/client/internal/wait"
	"github.com/memcas/memcas/store"
)

// withMock runs test, on a fake clock, with a router whose only server gives each
// increment to answer. An empty answer closes the connection.
func withMock(t *testing.T, answer func(requestID string) string, test func(incr func() error)) {
	synctest.Test(t, func(t *testing.T) {
		var served sync.WaitGroup
		defer served.Wait()
		dial := func(context.Context, string, string) (net.Conn, error) {
			front, back := net.Pipe()
			served.Go(func() { serveMock(back, answer) })
			return front, nil
		}
		life, end := context.WithCancel(t.Context())
		r, err := New([]string{"mock"}, conn.Config{Dial: dial, Timeout: time.Minute, MaxConns: 1, Life: wait.Lifetime{Context: life}}, false)
		if err != nil {
			t.Fatal(err)
		}
		defer r.Close()
		defer end()
		test(func() error {
			calls := []conn.Call{{Op: store.Op{Kind: store.Incr, Key: []byte("pin:n"), Delta: 1}}}
			r.Do(t.Context(), calls, Request{})
			return calls[0].Err
		})
	})
}

func serveMock(c net.Conn, answer func(requestID string) string) {
	defer c.Close()
	for lines := bufio.NewScanner(c); lines.Scan(); {
		reply := "STAT memcas_version 1\r\nSTAT memcas_features 2\r\nSTAT txn_clock 34\r\nEND\r\n"
		if _, id, ok := strings.Cut(lines.Text(), " Y"); ok {
			reply = answer(id)
		}
		if reply == "" {
			return
		}
		fmt.Fprint(c, reply)
	}
}

const counted = "VA 1\r\n1\r\n"

func TestWriteIsRepeatedThroughALongOutage(t *testing.T) {
	for lastReply, want := range map[string]error{
		counted:                          nil,
		"CLIENT_ERROR access denied\r\n": errs.ErrOutcomeUnknown,
		"CLIENT_ERROR request is too old for its session\r\n": errs.ErrOutcomeUnknown,
	} {
		var ids []string
		withMock(t, func(id string) string {
			ids = append(ids, id)
			if len(ids) < 60 {
				time.Sleep(30 * time.Second)
				return ""
			}
			return lastReply
		}, func(incr func() error) {
			if err := incr(); !errors.Is(err, want) {
				t.Errorf("after the reply %q, the error is %v, want %v", lastReply, err, want)
			}
		})
		if first, last := ids[0], ids[len(ids)-1]; ids[1] != first || last != first+".1234" {
			t.Errorf("the request ids are %s, %s, and in the end %s", first, ids[1], last)
		}
	}
}

func TestBurstOfWritesTakesABoundedNumberOfSessions(t *testing.T) {
	var mu sync.Mutex
	sessions := make(map[string]bool)
	withMock(t, func(id string) string {
		time.Sleep(time.Microsecond)
		mu.Lock()
		defer mu.Unlock()
		session, _, _ := strings.Cut(id, ".")
		sessions[session] = true
		return counted
	}, func(incr func() error) {
		var writers sync.WaitGroup
		defer writers.Wait()
		for range 3 * maxWrites {
			writers.Go(func() {
				if err := incr(); err != nil {
					t.Error(err)
				}
			})
		}
	})
	if len(sessions) > maxWrites {
		t.Errorf("the writes took %d sessions", len(sessions))
	}
}
