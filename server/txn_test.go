package server_test

import (
	"context"
	"encoding/base64"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/memcas/memcas/internal/testbed"
	"github.com/memcas/memcas/protocol"
	"github.com/memcas/memcas/server"
	"github.com/memcas/memcas/store"
)

const (
	countTxn = `{"steps": [{"op": "incr", "key": "pin:n", "initial": 0}]}`
	lockTxn  = `{"wait": 600, "steps": [{"op": "add", "key": "pin:lock", "value": "w", "ttl": 600}]}`
)

func setTxn(id, body string) string {
	return fmt.Sprintf("set %s%s 0 60 %d\r\n%s\r\n", store.TxnPrefix, id, len(body), body)
}

// readValue reads a VA reply.
func readValue(t *testing.T, c *testbed.Conn) string {
	t.Helper()
	if line := c.Line(); !strings.HasPrefix(line, "VA ") {
		t.Fatalf("got %q, want a value", line)
	}
	return c.Line()
}

func expectPart(t *testing.T, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) {
		t.Errorf("got %.200q, want it to contain %q", got, want)
	}
}

func TestTransactionRunsOnceInEachProtocol(t *testing.T) {
	onSlowDisk(t, server.Config{}, func(t *testing.T, f fixture, disk *slowDisk) {
		disk.run()
		for i, syntax := range []protocol.Syntax{protocol.TextSyntax, protocol.MetaSyntax, protocol.BinarySyntax} {
			key := fmt.Appendf(nil, "%s%d", store.TxnPrefix, i)
			set := store.Op{Kind: store.Set, Key: key, Value: []byte(countTxn)}
			c, codec, ops := f.dial(), protocol.Codec{Syntax: syntax}, []store.Op{set, set, {Key: key}}
			for i := range ops {
				request, err := codec.AppendRequest(nil, &ops[i])
				if err != nil {
					t.Fatal(err)
				}
				c.Send(string(request))
			}
			expectPart(t, string(exchange(t, c, codec, ops)[2].Value), fmt.Sprintf(`"number":%d,`, i+1))
		}
		c := f.dial()
		c.Send(setTxn("0", lockTxn))
		c.Expect("CLIENT_ERROR transaction id is known with another body\r\n")
		c.Send("touch memcas:txn:0 600\r\n")
		c.Expect("CLIENT_ERROR the key of a transaction takes only set, get and delete\r\n")
	})
}

func TestRequestIDMakesARepeatSafe(t *testing.T) {
	onBothDrivers(t, server.Config{}, func(t *testing.T, f fixture) {
		c := f.dial()
		c.Send("ma pin:n N0 J5 v Y7.1\r\nma pin:n v Y7.2\r\nma pin:n v Y7.2\r\nma pin:n v Y7.1\r\n")
		c.Expect("VA 1\r\n5\r\nVA 1\r\n6\r\nVA 1\r\n6\r\nCLIENT_ERROR request is too old for its session\r\n")
		for range 2 {
			c.Send(fmt.Sprintf("ms memcas:txn:a %d q Y7.3\r\n%s\r\n", len(countTxn), countTxn))
			expectPart(t, readValue(t, c), `"number":7,`)
		}
		c.Send("mg memcas:txn:a\r\nma cached N0 v Y7.1\r\nma cached v Y7.1\r\n")
		c.Expect("EN\r\nVA 1\r\n0\r\nVA 1\r\n1\r\n")
		if stats := c.Stats(); stats["cmd_meta"] != "9" || stats["memcas_features"] != "2" {
			t.Errorf("cmd_meta is %s, and memcas_features %s", stats["cmd_meta"], stats["memcas_features"])
		}
		for _, request := range []string{
			"md pin:n Y", "md pin:n Y7", "md pin:n Y0.1", "md pin:n Y7.", "md pin:n Y7.4.", "md pin:n Y7.4.1.1", "me pin:n Y7.4",
			"mg pin:n W1 Y7.4", "ms memcas:txn:b 1 ME W1\r\nx",
		} {
			expectPart(t, c.Ask(request), "CLIENT_ERROR")
		}
	})
}

func TestWaitingTransactionHoldsBackOnlyLaterReplies(t *testing.T) {
	onSlowDisk(t, server.Config{IdleTimeout: time.Second, MaxWaiters: 2}, func(t *testing.T, f fixture, disk *slowDisk) {
		disk.run()
		first, second := f.dial(), f.dial()
		first.Send("mn\r\nms pin:lock 1\r\nh\r\n" + setTxn("first", lockTxn) + "mg memcas:txn:first v\r\n")
		first.Expect("MN\r\nHD\r\n")
		f.await("curr_waiters", 1)
		second.Send(setTxn("second", lockTxn))
		f.await("curr_waiters", 2)

		c := f.dial()
		c.Send(setTxn("third", lockTxn) + setTxn("ready", countTxn))
		c.Expect("SERVER_ERROR not applied: too many waiters\r\nSTORED\r\n")
		c.ExpectClosed() // for being idle, which the waiters are not

		f.dial().Ask("md pin:lock")
		first.Expect("STORED\r\n")
		expectPart(t, readValue(t, first), `"ok":true`)
		first.Ask("md pin:lock")
		second.Expect("STORED\r\n")
		f.await("curr_waiters", 0)
	})
}

func TestLargeValueIsAnsweredBeforeATransactionWaits(t *testing.T) {
	onBothDrivers(t, server.Config{}, func(_ *testing.T, f fixture) {
		hold(f.dial(), "pin:lock", "")
		value := strings.Repeat("v", 40_000)
		c := f.inProcess()
		f.sendInPieces(c, []byte("ms k 40000\r\n"+value+"\r\n"+setTxn("a", lockTxn)), 39_000)
		c.Expect("HD\r\n")
		c = f.inProcess()
		c.Send("mg k v\r\n" + setTxn("b", lockTxn))
		c.Expect("VA 40000\r\n" + value + "\r\n")
		f.await("curr_waiters", 2)
	})
}

func TestWaitingTransactionIsAbandoned(t *testing.T) {
	const notApplied = "SERVER_ERROR not applied: "
	onSlowDisk(t, server.Config{}, func(t *testing.T, f fixture, disk *slowDisk) {
		disk.run()
		hold(f.dial(), "pin:lock", "")
		ends := []func(c *testbed.Conn){
			func(c *testbed.Conn) { c.Close() },
			func(c *testbed.Conn) { c.Send("mn\r\n"); c.Close() },
			func(c *testbed.Conn) { halfClose(t, c); c.Expect(notApplied + "the client stopped waiting\r\n") },
			func(c *testbed.Conn) {
				c.Send(strings.Repeat("mg absent q\r\n", 100_000) + "mn\r\n")
				c.Expect(notApplied + "too many requests were sent behind a waiting transaction\r\nMN\r\n")
			},
			func(c *testbed.Conn) {
				go f.Server.Server.Shutdown(context.Background()) //nolint:errcheck // the fixture checks its own call
				c.Expect(notApplied + "the server is shutting down\r\n")
			},
		}
		for i, end := range ends {
			c := f.dial()
			c.Send(setTxn(fmt.Sprint(i), lockTxn))
			f.await("curr_waiters", 1)
			end(c)
			f.await("curr_waiters", 0)
		}
		if err := f.Store.Delete("pin:lock"); err != nil {
			t.Fatal(err)
		}
		if item, err := f.Store.Get("pin:lock"); err == nil {
			t.Errorf("a client that has gone got the lock: %+v", item)
		}
	})
}

func TestTransactionCanHoldTheLongestValue(t *testing.T) {
	f := start(t, server.Config{})
	c, limit := f.dial(), f.Store.MaxValue()
	encoded := base64.StdEncoding.EncodeToString([]byte(strings.Repeat("\xff", limit)))
	body := `{"steps": [{"op": "set", "key": "pin:k", "value_base64": "` + encoded + `"}]}`
	c.Send(setTxn("a", body) + "mg pin:k s\r\n")
	c.Expect(fmt.Sprintf("STORED\r\nHD s%d\r\n", limit))
	c.Send(setTxn("b", body+strings.Repeat(" ", limit)) + "mg memcas:txn:b v\r\n")
	c.Expect("STORED\r\n")
	expectPart(t, readValue(t, c), `"invalid"`)
}
