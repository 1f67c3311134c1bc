package bench

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/memcas/memcas/bench/internal/driver"
	"github.com/memcas/memcas/bench/internal/keys"
	"github.com/memcas/memcas/protocol"
	"github.com/memcas/memcas/store"
)

// ErrWrong marks a server's wrong answer: a lost update, an oversold item, a
// lock with two holders, or a value that was never stored.
var ErrWrong = driver.ErrWrong

// A Workload is a kind of work.
type Workload string

// These workloads send raw commands, in any syntax.
const (
	Cache   Workload = "cache"   // gets, multigets, sets and deletes
	Incr    Workload = "incr"    // incr of counters
	CAS     Workload = "cas"     // gets and then cas of counters; each command is an operation
	Connect Workload = "connect" // a new connection for each get
)

// These workloads send the gets and sets of Cache through a client library.
// Goroutines share one client for each server.
const (
	Client     Workload = "client"     // the client package
	Gomemcache Workload = "gomemcache" // github.com/bradfitz/gomemcache
)

// These workloads run transactions, and so need memcas.
const (
	Purchase Workload = "purchase" // add a buyer, take stock and queue an order, by a plain set and get
	Queue    Workload = "queue"    // half of the connections put, and half take and acknowledge
)

// These workloads contend for one key through the client package. Each recipe
// stands beside the loop that people write without it.
const (
	Counter     Workload = "counter"      // goroutines share one client.Counter
	CounterLoop Workload = "counter-loop" // goroutines run gets/cas loops on one gomemcache client
	Stock       Workload = "stock"        // separate clients take from one client.Stock
	StockLoop   Workload = "stock-loop"   // separate clients take by gets/cas loops
	Lock        Workload = "lock"         // separate clients take turns at one client.Mutex
	SpinLock    Workload = "spin-lock"    // separate clients spin on add, and release by delete
	Waiters     Workload = "waiters"      // separate clients wait for a client.Mutex that stays held
)

// Workloads lists them all.
func Workloads() []Workload {
	return []Workload{Cache, Incr, CAS, Connect, Client, Gomemcache, Purchase, Queue, Counter, CounterLoop, Stock, StockLoop, Lock, SpinLock, Waiters}
}

func (w Workload) in(kinds ...Workload) bool { return slices.Contains(kinds, w) }

func (w Workload) pipelined() bool     { return w.in(Cache, Incr, CAS, Purchase) }
func (w Workload) anySyntax() bool     { return w.in(Cache, Incr, CAS, Connect) }
func (w Workload) transactional() bool { return w.in(Purchase, Queue) }

func (w Workload) contended() bool {
	return w.in(Counter, CounterLoop, Stock, StockLoop, Lock, SpinLock, Waiters)
}

// A Range holds the values from Min to Max, both included.
type Range[T ~int | ~int64] struct{ Min, Max T }

// Exactly returns the range that holds only v.
func Exactly[T ~int | ~int64](v T) Range[T] { return Range[T]{v, v} }

func (r Range[T]) draw(random *rand.Rand) T {
	if r.Min == r.Max {
		return r.Min
	}
	return r.at(random.Uint64())
}

// at picks the value that a hash stands for.
func (r Range[T]) at(hash uint64) T { return r.Min + T(hash%(uint64(r.Max-r.Min)+1)) }

func (r Range[T]) within(least, most T) bool {
	return least <= r.Min && r.Min <= r.Max && r.Max <= most
}

// A Load says what to send, and for how long. Start from [DefaultLoad]. Errors
// name a field by the memcas-bench flag that sets it.
type Load struct {
	Workload Workload
	Syntax   protocol.Syntax

	Conns    int  // connections, or goroutines in a workload that uses a client library
	Threads  int  // event loops that share the connections
	Pipeline int  // requests that a connection sends at once
	Spin     bool // poll for replies, so that the server never pays to wake the load

	Keys   int     // how many, over all servers
	Zipf   float64 // the exponent of the keys' popularity; zero is uniform
	KeyLen int
	Prefix string // starts every key
	Pinned bool   // put "pin:" before Prefix; transactions and contended workloads always do
	NoFill bool   // start Cache with its keys absent

	Sets, Deletes float64 // Cache's shares of requests; the rest are gets
	MultiGet      int     // keys in each get
	ValueSize     Range[int]
	TTL           Range[time.Duration] // zero is none

	// Waiting and Delayed are the messages that Queue holds before the load starts.
	Waiting, Delayed int

	// Rate is operations a second. Each is timed from when it was due, so that a
	// slow server cannot hide its queue. Zero sends as fast as replies come.
	Rate float64

	Warmup, Duration time.Duration
	Seed             uint64 // decides the order of keys and commands, and the sizes

	// Progress, if set, is called with each sample as it is taken.
	Progress func(Sample)
}

// DefaultLoad returns ten seconds of single requests, a tenth of them sets.
func DefaultLoad() Load {
	return Load{
		Workload: Cache, Conns: 64, Threads: 1, Pipeline: 1,
		Keys: 100_000, KeyLen: 20, Prefix: "bench:",
		Sets: 0.1, MultiGet: 1, ValueSize: Exactly(32),
		Warmup: time.Second, Duration: 10 * time.Second, Seed: 1,
	}
}

// Limits far above real use, so that a typing mistake does not use up the memory.
const (
	maxKeys     = math.MaxInt32
	maxValue    = 1 << 30
	maxInFlight = 1 << 22 // keys
	maxBuffered = 8 << 30 // bytes of values in flight
	maxZipf     = 10
	maxTTL      = 365 * 24 * time.Hour
)

func (l *Load) check() error {
	prefixLen := len(l.fullPrefix())
	_, badPrefix := protocol.Codec{}.AppendRequest(nil, &store.Op{Key: []byte(l.Prefix)})
	inFlight := float64(l.Conns) * float64(l.Pipeline) * float64(l.MultiGet)
	return cmp.Or(
		require(slices.Contains(Workloads(), l.Workload), "--workload %q: want one of %v", l.Workload, Workloads()),
		require(l.Syntax <= protocol.BinarySyntax, "--protocol: want text, meta or binary"),
		require(l.Conns > 0, "--conns %d: want at least 1", l.Conns),
		require(l.Threads > 0, "--threads %d: want at least 1", l.Threads),
		require(l.Pipeline > 0, "--pipeline %d: want at least 1", l.Pipeline),
		require(l.MultiGet > 0, "--multiget %d: want at least 1", l.MultiGet),
		require(inFlight <= maxInFlight, "--conns × --pipeline × --multiget is %.0f: want at most %d", inFlight, maxInFlight),
		require(l.Pipeline == 1 || l.Workload.pipelined(), "--pipeline: the %s workload sends one request at a time", l.Workload),
		require(l.MultiGet == 1 || l.Workload == Cache, "--multiget: the %s workload has no multigets", l.Workload),
		require(l.Syntax == protocol.TextSyntax || l.Workload.anySyntax(), "--protocol: the %s workload chooses its own protocol", l.Workload),
		require(l.Waiting >= 0 && l.Delayed >= 0, "--waiting %d and --delayed %d: want 0 or more", l.Waiting, l.Delayed),
		require(l.Waiting+l.Delayed == 0 || l.Workload == Queue, "--waiting and --delayed: the %s workload has no queue", l.Workload),
		require(l.Conns > 1 || l.Workload != Queue, "--conns %d: want at least one producer and one worker", l.Conns),
		require(l.Rate == 0 || l.Workload != Queue, "--rate: %w", errQueueRate),
		require(l.Keys > 0 && l.Keys <= maxKeys, "--keys %d: want 1 to %d", l.Keys, maxKeys),
		require(l.Zipf >= 0 && l.Zipf <= maxZipf, "--zipf %v: want 0 to %d", l.Zipf, maxZipf),
		require(badPrefix == nil, "--prefix: %w", badPrefix),
		require(l.KeyLen >= prefixLen+keys.IDLen && l.KeyLen <= store.MaxKeyLen,
			"--key-length %d: want %d to %d with the prefix %q", l.KeyLen, prefixLen+keys.IDLen, store.MaxKeyLen, l.fullPrefix()),
		require(l.Sets >= 0 && l.Deletes >= 0 && l.Sets+l.Deletes <= 1, "--sets %v and --deletes %v: want shares that add up to at most 1", l.Sets, l.Deletes),
		require(l.ValueSize.within(0, maxValue), "--value-size %d-%d: want a rising range within 0 to %d", l.ValueSize.Min, l.ValueSize.Max, maxValue),
		require(inFlight*float64(l.ValueSize.Max) <= maxBuffered, "--value-size %d with %.0f keys in flight: want at most %d GiB in all", l.ValueSize.Max, inFlight, maxBuffered>>30),
		require(l.TTL.within(0, maxTTL), "--ttl %v-%v: want a rising range within 0 to %v", l.TTL.Min, l.TTL.Max, maxTTL),
		require(l.Rate == 0 || l.Rate >= 1 && l.Rate <= 1e9, "--rate %v: want 0, or 1 to 1e9", l.Rate),
		require(l.Warmup >= 0, "--warmup %v: want 0 or more", l.Warmup),
		require(l.Duration > 0, "--duration %v: want more than 0", l.Duration),
	)
}

func require(ok bool, format string, args ...any) error {
	if ok {
		return nil
	}
	return fmt.Errorf(format, args...)
}

var errQueueRate = errors.New("the queue workload cannot run at a fixed rate")

func (l *Load) fullPrefix() string {
	if l.Pinned || l.Workload.contended() || l.Workload.transactional() {
		return store.PinPrefix + l.Prefix
	}
	return l.Prefix
}

func (l *Load) codec() protocol.Codec {
	return protocol.Codec{Syntax: l.Syntax, NoTokens: l.Workload != CAS}
}
