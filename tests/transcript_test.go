package tests

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/memcas/memcas/internal/testbed"
)

// TestTranscriptsOnMemcached shows that the transcripts describe memcached, and
// not merely memcas.
func TestTranscriptsOnMemcached(t *testing.T) {
	current := memcachedIsCurrent(t)
	for _, tr := range transcriptsLoad(t) {
		if tr.ours || tr.newer && !current {
			continue
		}
		t.Run(tr.name, func(t *testing.T) {
			t.Parallel()
			transcriptWhole(t, tr, testbed.Memcached(t, withUsersFile(t, tr.flags)...).Addr)
		})
	}
}

// TestTranscriptsOnTheCommand covers the way from each flag to the server.
func TestTranscriptsOnTheCommand(t *testing.T) {
	for _, tr := range transcriptsLoad(t) {
		if len(tr.flags) > 0 || strings.HasPrefix(tr.name, "pinned/") || strings.HasPrefix(tr.name, "waiting/") {
			t.Run(tr.name, func(t *testing.T) {
				t.Parallel()
				transcriptWhole(t, tr, testbed.Memcas(t, withUsersFile(t, tr.flags)...).Addr)
			})
		}
	}
}

func TestTranscripts(t *testing.T) {
	t.Parallel()
	transcripts := transcriptsLoad(t)
	onEachDriver(t, func(t *testing.T, d driver) {
		servers := map[string]driverServer{}
		for _, tr := range transcripts {
			flags := strings.Join(tr.flags, " ")
			if _, ok := servers[flags]; !ok {
				servers[flags] = d.start(t, tr.flags...)
			}
			t.Run(tr.name, func(t *testing.T) { transcriptEveryWay(t, tr, servers[flags]) })
		}
	})
}

func transcriptEveryWay(t *testing.T, tr *transcript, s driverServer) {
	s.empty(t)
	longest := transcriptWhole(t, tr, s.Addr)
	replay := func(how string, cuts func(size int) []int) {
		s.empty(t)
		r := transcriptReplay{t: t, addr: s.Addr, how: how, cuts: cuts, bytesRead: s.bytesRead}
		defer r.abort()
		r.run(tr)
	}
	replay("a byte at a time", transcriptOffsets)
	stride := 1
	if testbed.Long() == 0 {
		stride = max(7, longest>>12) // a large request is slow to repeat
	}
	for i, places := stride-1, len(transcriptOffsets(longest)); i < places; i += stride {
		replay(fmt.Sprint("split at place ", i+1), func(size int) []int {
			offsets := transcriptOffsets(size)
			return offsets[min(i, len(offsets)):min(i+1, len(offsets))]
		})
	}
}

// transcriptEdge is how far into each end of a long request splitting goes.
const transcriptEdge = 100

// transcriptOffsets lists the places at which to split a request.
func transcriptOffsets(size int) []int {
	var offsets []int
	for i := 1; i < size; i++ {
		if i == transcriptEdge {
			i = max(i, size-transcriptEdge)
		}
		offsets = append(offsets, i)
	}
	return offsets
}

// transcriptWhole replays tr unsplit, and returns the size of its longest request.
func transcriptWhole(t *testing.T, tr *transcript, addr string) int {
	r := transcriptReplay{t: t, addr: addr, how: "whole", cuts: func(int) []int { return nil }}
	r.run(tr)
	for _, c := range r.conns {
		// The server must have nothing more to say.
		_ = c.Conn.(*net.TCPConn).CloseWrite() // fails if the case ended by closing
		c.ExpectClosed()
	}
	return r.longest
}

// A transcriptReplay is one run through one transcript.
type transcriptReplay struct {
	t         *testing.T
	addr, how string
	cuts      func(size int) []int // where to split a request
	bytesRead func() uint64        // by the server so far; needed only with cuts

	conns   map[string]*testbed.Conn
	numbers transcriptNumbers
	longest int
}

func (r *transcriptReplay) run(tr *transcript) {
	r.conns, r.numbers = map[string]*testbed.Conn{}, transcriptNumbers{}
	var where string
	defer func() {
		if r.t.Failed() {
			r.t.Logf("at %s, sent %s", where, r.how)
		}
	}()
	skipping := false
	for _, step := range tr.steps {
		where = step.where
		switch line := step.lines[0]; {
		case step.verb == ">":
			r.send(r.conn(step.conn), step.lines)
		case step.verb == "!":
			r.act(step.conn, line)
		case line == "...":
			skipping = true
		default:
			r.expect(r.conn(step.conn), line, skipping)
			skipping = false
		}
	}
}

func (r *transcriptReplay) conn(name string) *testbed.Conn {
	if r.conns[name] == nil {
		r.conns[name] = testbed.Dial(r.t, r.addr)
	}
	return r.conns[name]
}

func (r *transcriptReplay) send(c *testbed.Conn, lines []string) {
	var data string
	for _, line := range lines {
		data += r.numbers.request(line)
	}
	r.longest = max(r.longest, len(data))
	sent, read := 0, uint64(0)
	for i, cut := range r.cuts(len(data)) {
		if i == 0 {
			read = r.bytesRead()
		}
		if _, err := c.Write([]byte(data[sent:cut])); err != nil {
			return // some cases make the server close; if not this one, the next reply is missed
		}
		// The split counts only if the server reads this piece by itself. It may
		// not, when it has closed the connection or is waiting on a key.
		for before, limit := read, time.Now().Add(2*time.Millisecond); read == before && time.Now().Before(limit); {
			yieldToServer()
			read = r.bytesRead()
		}
		sent = cut
	}
	_, _ = c.Write([]byte(data[sent:])) // as above
}

func (r *transcriptReplay) expect(c *testbed.Conn, pattern string, skipping bool) {
	for {
		got := nextReply(r.t, c, strings.HasPrefix(pattern, "@"))
		if r.numbers.match(pattern, got) {
			return
		}
		if !skipping || slices.Contains([]string{"END", "ERROR", "@stat"}, got) {
			r.t.Fatalf("got  %.300q\nwant %.300q", got, pattern)
		}
	}
}

func (r *transcriptReplay) act(conn, action string) {
	var waiters int64
	switch _, err := fmt.Sscanf(action, "waiters %d", &waiters); {
	case err == nil:
		for limit := time.Now().Add(testbed.Patience); r.conn("stats").Stat("curr_waiters") != waiters; yieldToServer() {
			if time.Now().After(limit) {
				r.t.Fatalf("curr_waiters is not %d", waiters)
			}
		}
	case strings.HasPrefix(action, "stats "):
		stats := r.conn("stats").Stats()
		for _, field := range strings.Fields(action)[1:] {
			if name, want, _ := strings.Cut(field, "="); stats[name] != want {
				r.t.Errorf("stat %s is %q, want %s", name, stats[name], want)
			}
		}
	case action == "closed":
		r.conn(conn).ExpectClosed()
	case action == "half-close":
		check(r.t, r.conn(conn).Conn.(*net.TCPConn).CloseWrite())
	case action == "reset":
		resetConn(r.conn(conn).Conn)
		delete(r.conns, conn)
	default:
		r.t.Fatalf("unknown action %q", action)
	}
}

// abort resets the connections: closed in order, so many would use up the ports.
func (r *transcriptReplay) abort() {
	for _, c := range r.conns {
		resetConn(c.Conn)
	}
}
