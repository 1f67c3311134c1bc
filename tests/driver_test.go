package tests

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/memcas/memcas/internal/testbed"
	"github.com/memcas/memcas/protocol"
	"github.com/memcas/memcas/server"
	"github.com/memcas/memcas/server/servertest"
	"github.com/memcas/memcas/store"
)

// A driver is one of the server's two ways to serve TCP.
type driver struct{ loops int }

var driverWithLoops = driver{loops: 2}

func onEachDriver(t *testing.T, test func(*testing.T, driver)) {
	t.Run("plain", func(t *testing.T) { test(t, driver{loops: 0}) })
	t.Run("loop", func(t *testing.T) { test(t, driverWithLoops) })
}

// A driverServer runs in the test's own process.
type driverServer struct{ *servertest.Server }

// start starts a server as the command would with these flags.
func (d driver) start(t *testing.T, flags ...string) driverServer {
	options, config := store.Options{MaxBytes: 64 << 20}, server.Config{Loops: d.loops}
	for _, flag := range flags {
		switch flag {
		case "-m2":
			options.MaxBytes = 2 << 20
		case "-M":
			options.NoEvict = true
		case "--pin-memory=1":
			options.PinBytes = 1 << 20
		case "--pin-prefix=stock/":
			options.PinPrefixes = []string{"stock/"}
		case "-Bascii":
			config.Protocol = protocol.ASCII
		case "-Bbinary":
			config.Protocol = protocol.Binary
		case "-F":
			config.DisableFlush = true
		case "-X":
			config.DisableDump = true
		case "-Y":
			config.Authenticate = isWireUser
		default:
			t.Fatalf("driver.start does not know the flag %s", flag)
		}
	}
	return driverServer{servertest.StartWith(t, options, config)}
}

func isWireUser(user, password []byte) bool {
	return string(user) == wireUser && string(password) == wirePassword
}

// empty removes every item, pinned ones too, and any flush that is still to come.
func (s driverServer) empty(t *testing.T) {
	// What the last connection sent must not arrive after the removal.
	for limit := time.Now().Add(testbed.Patience); s.stat("curr_connections") > 0; yieldToServer() {
		if time.Now().After(limit) {
			t.Fatal("a connection outlives its client")
		}
	}
	check(t, s.Store.Flush(0))
	for item, err := range s.Store.Keys() {
		check(t, err)
		check(t, s.Store.Delete(item.Key))
	}
}

func (s driverServer) bytesRead() uint64 { return s.stat("bytes_read") }

func (s driverServer) stat(name string) uint64 {
	for _, stat := range s.Server.Server.Stats() {
		if stat.Name == name {
			return stat.Value
		}
	}
	panic("no stat is named " + name)
}

// TestRepliesAroundBufferSizes moves the end of a value, and the command after
// it, across each size that a buffer is likely to have.
func TestRepliesAroundBufferSizes(t *testing.T) {
	largest := 64 << 10
	if testbed.Long() > 0 {
		largest = 512 << 10
	}
	onEachDriver(t, func(t *testing.T, d driver) {
		addr := d.start(t).Addr
		text, binary := testbed.Dial(t, addr), testbed.Dial(t, addr)
		for edge := 1 << 10; edge <= largest; edge *= 2 {
			for size := edge - 70; size <= edge+2; size++ {
				value, length := strings.Repeat("0123456", size/7+1)[:size], strconv.Itoa(size)
				text.Send("set k 0 0 " + length + "\r\n" + value + "\r\nget k\r\nmg k v\r\n")
				text.Expect("STORED\r\nVALUE k 0 " + length + "\r\n" + value + "\r\nEND\r\nVA " + length + "\r\n" + value + "\r\n")
				binary.Send(packetEncode("@setq key=b value="+value) + packetEncode("@get key=b"))
				if _, got, _ := strings.Cut(nextReply(t, binary, true), " value="); got != value {
					t.Fatalf("a binary value of %d bytes came back changed, with %d", size, len(got))
				}
			}
		}
	})
}
