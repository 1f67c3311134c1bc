package server_test

import (
	"bytes"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/memcas/memcas/server"
	"github.com/memcas/memcas/server/servertest"
	"github.com/memcas/memcas/store"
)

func acceptAnyLogin(_, _ []byte) bool { return true }

func TestRightWithdrawnDuringALargeWrite(t *testing.T) {
	var mayWrite atomic.Bool
	cfg := server.Config{
		Authenticate: acceptAnyLogin,
		Authorize:    func(_ string, right server.Right, _ []byte) bool { return right == server.Read || mayWrite.Load() },
	}
	onBothDrivers(t, cfg, func(_ *testing.T, f fixture) {
		mayWrite.Store(true)
		c := f.dial()
		says(c, setRequest("login", "shop password"), "STORED")
		request := setRequest("k", strings.Repeat("x", 100_000))
		c.Send(request[:50_000])
		f.await("buffer_bytes", 100_000)
		mayWrite.Store(false)
		says(c, request[50_000:], "CLIENT_ERROR access denied")
		says(c, "get k", "END")
		f.await("acl_denied", 1)
	})
}

// An event loop replaces a worker whose buffers have grown too large. The client's
// rights must hold for the large value that comes next.
func TestReaderCannotWriteAfterLargeReplies(t *testing.T) {
	cfg := server.Config{
		Loops:        1,
		Authenticate: acceptAnyLogin,
		Authorize:    func(_ string, right server.Right, _ []byte) bool { return right == server.Read },
	}
	f := fixture{servertest.StartWith(t, store.Options{MaxValue: 4 << 20}, cfg), t}
	const largeSize, smallSize, gets = 2_070_000, 1000, 60 // together just above what a worker keeps
	for key, size := range map[string]int{"pin:large": largeSize, "small": smallSize} {
		if _, err := f.Store.Set(key, bytes.Repeat([]byte("v"), size), 0); err != nil {
			t.Fatal(err)
		}
	}
	first, second := f.dial(), f.dial()
	says(first, setRequest("login", "reader password"), "STORED")
	says(second, setRequest("login", "reader password"), "STORED")
	says(first, "mg pin:large v", "VA 2070000\r\n"+strings.Repeat("v", largeSize))

	request := setRequest("k", strings.Repeat("x", 100_000))
	second.Send(strings.Repeat("mg small v\r\n", gets) + request[:20_000])
	second.Expect(strings.Repeat("VA 1000\r\n"+strings.Repeat("v", smallSize)+"\r\n", gets))
	says(second, request[20_000:], "CLIENT_ERROR access denied")
	says(second, "get k", "END")
}

func TestReaderDoesNotWinAStaleItem(t *testing.T) {
	f := start(t, server.Config{
		Authenticate: acceptAnyLogin,
		Authorize:    func(user string, right server.Right, _ []byte) bool { return right == server.Read || user == "shop" },
	})
	shop, reader := f.dial(), f.dial()
	says(shop, setRequest("login", "shop password"), "STORED")
	says(reader, setRequest("login", "reader password"), "STORED")
	for _, key := range []string{"k", "pin:k"} {
		says(shop, setRequest(key, "v"), "STORED")
		says(shop, "md "+key+" I", "HD")
		says(reader, "mg "+key, "HD X")
		says(shop, "mg "+key, "HD X W")
	}
}
