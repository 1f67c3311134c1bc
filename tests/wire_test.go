package tests

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/memcas/memcas/internal/testbed"
)

// The one user of every test that logs in with -Y.
const wireUser, wirePassword = "ada", "s3cret"

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// withUsersFile puts the name of a file of users after a bare -Y.
func withUsersFile(t *testing.T, flags []string) []string {
	i := slices.Index(flags, "-Y")
	if i < 0 {
		return flags
	}
	file := filepath.Join(t.TempDir(), "users")
	check(t, os.WriteFile(file, []byte(wireUser+":"+wirePassword+"\n"), 0o600))
	return slices.Insert(slices.Clone(flags), i+1, file)
}

func logIn(c *testbed.Conn) {
	credentials := wireUser + " " + wirePassword
	c.Send(fmt.Sprintf("set login 0 0 %d\r\n%s\r\n", len(credentials), credentials))
	c.Expect("STORED\r\n")
}

// memcachedIsCurrent reports whether the installed memcached is at least the
// version that memcas follows.
func memcachedIsCurrent(t *testing.T) bool {
	var minor, patch int
	_, err := fmt.Sscanf(testbed.Dial(t, testbed.Memcached(t).Addr).Ask("version"), "VERSION 1.%d.%d", &minor, &patch)
	check(t, err)
	return minor > 6 || minor == 6 && patch >= 45
}

// nextReply reads a packet, or all up to the next CRLF.
func nextReply(t *testing.T, c *testbed.Conn, packet bool) string {
	t.Helper()
	if packet {
		check(t, c.SetReadDeadline(time.Now().Add(testbed.Patience)))
		reply, err := packetRead(c)
		check(t, err)
		return reply
	}
	var reply string
	for !strings.HasSuffix(reply, "\r\n") {
		reply += c.RawLine()
	}
	return strings.TrimSuffix(reply, "\r\n")
}

// resetConn ends a TCP connection abruptly, as a client that crashes does.
func resetConn(c net.Conn) {
	_ = c.(*net.TCPConn).SetLinger(0) // these fail only if it has ended already
	_ = c.Close()
}

// yieldToServer pauses for a moment. time.Sleep would take a millisecond, and
// spinning would keep the server from running on a busy machine.
func yieldToServer() {
	_, _ = unix.Select(0, nil, nil, nil, &unix.Timeval{Usec: 1}) // an interrupt only shortens it
}
