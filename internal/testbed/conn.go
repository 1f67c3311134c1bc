package testbed

import (
	"bufio"
	"errors"
	"io"
	"net"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

// A Conn is a raw connection. Any error fails its test, as does a wait longer than [Patience].
type Conn struct {
	net.Conn
	t testing.TB
	r *bufio.Reader
}

// Dial connects to HOST:PORT, or to a unix socket if addr is an absolute path.
func Dial(t testing.TB, addr string) *Conn {
	t.Helper()
	c, err := net.DialTimeout(network(addr), addr, Patience)
	must(t, err)
	return Wrap(t, c)
}

// Wrap takes over a connection that was made some other way, such as with TLS.
func Wrap(t testing.TB, c net.Conn) *Conn {
	t.Cleanup(func() { _ = c.Close() })
	return &Conn{Conn: c, t: t, r: bufio.NewReader(c)}
}

func network(addr string) string {
	if filepath.IsAbs(addr) {
		return "unix"
	}
	return "tcp"
}

// Read reads what the other methods have not, and leaves errors to the caller.
func (c *Conn) Read(p []byte) (int, error) { return c.r.Read(p) }

// reader returns the buffered input, with a fresh deadline.
func (c *Conn) reader() *bufio.Reader {
	_ = c.SetReadDeadline(time.Now().Add(Patience)) // on a closed connection the read says so
	return c.r
}

// Send writes exactly these bytes.
func (c *Conn) Send(data string) {
	c.t.Helper()
	must(c.t, c.SetWriteDeadline(time.Now().Add(Patience)))
	_, err := io.WriteString(c.Conn, data)
	must(c.t, err)
}

// Next returns the next n bytes.
func (c *Conn) Next(n int) string {
	c.t.Helper()
	buf := make([]byte, n)
	if got, err := io.ReadFull(c.reader(), buf); err != nil {
		c.t.Fatalf("got %.300q, want %d bytes: %v", buf[:got], n, err)
	}
	return string(buf)
}

// Expect reads exactly these bytes. It fails at the first line that differs.
func (c *Conn) Expect(want string) {
	c.t.Helper()
	for line := range strings.Lines(want) {
		var got string
		var err error
		if strings.HasSuffix(line, "\n") {
			got, err = c.reader().ReadString('\n')
		} else {
			got = c.Next(len(line))
		}
		if err != nil {
			c.t.Fatalf("got %.300q, want %.300q: %v", got, line, err)
		} else if got != line {
			c.t.Fatalf("got %.300q, want %.300q", got, line)
		}
	}
}

// Line returns the next line, without its end.
func (c *Conn) Line() string {
	c.t.Helper()
	return strings.TrimSuffix(strings.TrimSuffix(c.RawLine(), "\n"), "\r")
}

// RawLine returns the next line, with its end.
func (c *Conn) RawLine() string {
	c.t.Helper()
	line, err := c.reader().ReadString('\n')
	if err != nil {
		c.t.Fatalf("got %.300q, want a line: %v", line, err)
	}
	return line
}

// Ask sends a request, adding CRLF, and returns the first line of the reply.
func (c *Conn) Ask(request string) string {
	c.t.Helper()
	c.Send(request + "\r\n")
	return c.Line()
}

// Rest returns all that arrives until the peer closes or resets the connection.
func (c *Conn) Rest() string {
	c.t.Helper()
	rest, err := io.ReadAll(c.reader())
	if err != nil && !errors.Is(err, syscall.ECONNRESET) {
		c.t.Fatalf("got %.300q, want the connection closed: %v", rest, err)
	}
	return string(rest)
}

// ExpectClosed checks that the peer closes the connection without sending more.
func (c *Conn) ExpectClosed() {
	c.t.Helper()
	if rest := c.Rest(); rest != "" {
		c.t.Fatalf("got %.300q, want the connection closed", rest)
	}
}

// Stats returns the reply to stats, or with an argument, to such as "stats settings".
func (c *Conn) Stats(args ...string) map[string]string {
	c.t.Helper()
	stats := map[string]string{}
	for line := c.Ask(strings.Join(append([]string{"stats"}, args...), " ")); line != "END"; line = c.Line() {
		stat, ok := strings.CutPrefix(line, "STAT ")
		if !ok {
			c.t.Fatalf("got %q, want STAT or END", line)
		}
		name, value, _ := strings.Cut(stat, " ")
		stats[name] = value
	}
	return stats
}

// Stat returns one number from the reply to stats.
func (c *Conn) Stat(name string) int64 {
	c.t.Helper()
	n, err := strconv.ParseInt(c.Stats()[name], 10, 64)
	if err != nil {
		c.t.Fatalf("stat %s: %v", name, err)
	}
	return n
}
