package server

import (
	"cmp"
	"iter"
	"log/slog"
	"time"

	"github.com/memcas/memcas/protocol"
)

// Config holds a server's settings. The zero value is a server without login
// that gives each connection a goroutine.
type Config struct {
	// Loops is the number of event loops behind each call of [Server.Listen], on
	// Linux. Zero means none.
	//
	// A loop holds on to a processor of the Go scheduler while it waits, so
	// GOMAXPROCS should be at least [Config.Procs]. It suits a process that is mainly this
	// server: if the process runs out of descriptors, the loops' connections are
	// dropped and the plain driver takes over. Loops that stop in that way close
	// their listener's descriptor twice, which could hit a file that another
	// goroutine has just opened.
	Loops int

	// MaxConns limits the open connections; one more is told so and closed.
	// Zero means 1024.
	MaxConns int
	// MaxWaiters limits the commands that wait at one time. Zero means a 64th
	// less than MaxConns, so that whoever they wait for can still connect.
	MaxWaiters int
	// Backlog is the length of the accept queue for [Server.Listen]. Zero means
	// the system's largest.
	Backlog int
	// BufferBytes limits the memory that all connections together hold for large
	// requests and replies in transit. From half of it on, further large transfers
	// wait, and stalled ones are closed to make room. Zero means 128 MiB, or
	// four of the store's largest values if that is more.
	BufferBytes int64

	// IdleTimeout closes a connection that sends nothing for so long, unless it
	// is waiting. Zero means never.
	IdleTimeout time.Duration
	// LoginTimeout closes a connection that takes longer over its TLS handshake
	// and login. Zero means 10 seconds.
	LoginTimeout time.Duration
	// StallTimeout closes a connection that takes longer to read 256 KiB of
	// replies. Zero means a minute.
	StallTimeout time.Duration

	// Protocol limits what clients may speak. The zero value allows all.
	Protocol protocol.Dialect
	// Authenticate, if set, makes clients log in, and judges their credentials.
	// It must be quick, and must not keep its arguments.
	Authenticate func(user, password []byte) bool
	// Authorize, if set, says what a user who has logged in may do; all else is
	// refused. It is asked at every request, so a change holds at once. The key is nil
	// unless the right is Read or Write. It must be quick and safe for concurrent use,
	// and must not keep the key. It needs Authenticate, and does not limit [Server.Dial].
	// After taking rights away, call [store.Store.RecheckGuards] for the transactions that wait.
	Authorize func(user string, right Right, key []byte) bool
	// DisableFlush refuses flush_all.
	DisableFlush bool
	// DisableDump refuses the commands that list keys, and keeps keys out of all statistics.
	DisableDump bool

	// SlowTime is the time from which a request goes into "stats slowlog". Zero means 10 ms.
	SlowTime time.Duration
	// Detail counts requests by prefix from the start, as after "stats detail on".
	Detail bool
	// PrefixDelimiter ends the prefix of a key in those counts. Zero means ':'.
	PrefixDelimiter byte

	// OnShutdown, if set, allows the shutdown command, and is called for it.
	// It must not wait for the server to stop.
	OnShutdown func()
	// OnVerbosity, if set, is told the argument of each verbosity command.
	OnVerbosity func(level int)
	// OnRefreshCerts, if set, allows the refresh_certs command, and carries it out.
	OnRefreshCerts func() error

	// Settings adds lines to "stats settings", or replaces them.
	Settings map[string]string
	// Cluster, if set, adds its lines to "stats".
	Cluster Cluster
	// Nodes, if set, gives the "host:port" of every server for "config get cluster",
	// in a steady order and without blocking. Otherwise the answer is this server alone.
	Nodes func() []string
	// Logger gets the server's warnings, and at debug level why it closed a
	// connection. Nil means [slog.Default].
	Logger *slog.Logger
}

// A Cluster keeps the pinned keys on disk or on other machines.
type Cluster interface {
	// Report yields the names and values of its statistics, without blocking.
	Report() iter.Seq2[string, string]
}

func (c Config) withDefaults(maxValue int) Config {
	if c.Authorize != nil && c.Authenticate == nil {
		c.Authenticate = func(_, _ []byte) bool { return false } // rather than let everybody in
	}
	c.MaxConns = cmp.Or(c.MaxConns, 1024)
	c.MaxWaiters = cmp.Or(c.MaxWaiters, max(c.MaxConns-max(c.MaxConns/64, 1), 1))
	c.BufferBytes = cmp.Or(c.BufferBytes, max(128<<20, 4*int64(maxValue)))
	c.LoginTimeout = cmp.Or(c.LoginTimeout, 10*time.Second)
	c.StallTimeout = cmp.Or(c.StallTimeout, time.Minute)
	c.SlowTime = cmp.Or(c.SlowTime, 10*time.Millisecond)
	c.PrefixDelimiter = cmp.Or(c.PrefixDelimiter, ':')
	c.Logger = cmp.Or(c.Logger, slog.Default())
	return c
}

// loopsPerCommitLoop is how many event loops share one commit loop. More commit
// loops would make each commit smaller.
const loopsPerCommitLoop = 4

// Procs returns the least GOMAXPROCS that suits Loops. It counts those event loops,
// the ones for connections that write only pinned keys, and one for all other goroutines.
func (c Config) Procs() int {
	commitLoops := (c.Loops + loopsPerCommitLoop - 1) / loopsPerCommitLoop
	return c.Loops + commitLoops + 1
}
