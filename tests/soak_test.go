package tests

import (
	"fmt"
	"math/rand/v2"
	"net"
	"runtime"
	"runtime/debug"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/memcas/memcas/internal/testbed"
)

const (
	soakWorkers     = 6 // each protocol on each driver
	soakKeysEach    = 600
	soakOpsPerRound = 600
	soakPause       = time.Millisecond // between one worker's operations
	soakWarmRounds  = 2                // before memory counts as settled
	soakCounter     = "pin:counter"
)

// TestSoak runs every protocol on both drivers against one small store, which
// evicts, expires, and is resized, flushed and listed meanwhile. It runs in this
// process, to reach the store's checker and the count of goroutines.
//
//	MEMCAS_LONG=30m go test ./tests -run '^TestSoak$' -v -timeout 0
func TestSoak(t *testing.T) {
	s := driverWithLoops.start(t)
	check(t, s.Store.SetMaxBytes(4<<20))
	plain, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	go func() { _ = s.Server.Server.Serve(plain) }() // until the server's cleanup
	addrs := []string{s.Addr, plain.Addr().String()}
	janitor := testbed.Dial(t, s.Addr)
	janitor.Send("set " + soakCounter + " 0 0 1\r\n0\r\n")
	janitor.Expect("STORED\r\n")

	workers := make([]*soakWorker, soakWorkers)
	for id := range workers {
		workers[id] = &soakWorker{id: id, rng: rand.New(rand.NewPCG(1, uint64(id))), items: map[string]soakItem{}}
	}
	var settled soakFootprint
	for round, end := 0, time.Now().Add(testbed.Long()); round < soakWarmRounds+3 || time.Now().Before(end); round++ {
		var group errgroup.Group
		for id, w := range workers {
			group.Go(func() error { return w.run(addrs[id%2], speakerDialects[(id+round)%3]) })
		}
		soakDisturb(t, janitor, round)
		check(t, group.Wait())
		check(t, s.Store.Check())
		testbed.Eventually(t, "the workers' connections to end", func() bool { return s.stat("curr_connections") == 1 })

		if round < soakWarmRounds {
			settled = soakMeasure(t)
		} else {
			settled.expectFlat(t, round)
		}
	}

	var hits, increments int
	for _, w := range workers {
		hits, increments = hits+w.hits, increments+w.increments
	}
	janitor.Send("incr " + soakCounter + " 0\r\n")
	janitor.Expect(strconv.Itoa(increments) + "\r\n")
	stats := s.Store.Stats()
	t.Logf("%d values checked, %d evicted, %d expired; %+v at first, %+v at last",
		hits, stats.Cache.Evictions, stats.Cache.Expired+stats.Pinned.Expired, settled, soakMeasure(t))
	if hits == 0 || stats.Cache.Evictions == 0 || stats.Cache.Expired+stats.Pinned.Expired == 0 {
		t.Error("the soak must see hits, evictions and expiry")
	}
}

// soakDisturb does an operator's work while the workers run.
func soakDisturb(t *testing.T, c *testbed.Conn, round int) {
	pause := func() { time.Sleep(soakOpsPerRound * soakPause / 4) }
	pause()
	c.Send(fmt.Sprintf("cache_memlimit %d\r\n", []int{8, 16, 12}[round%3]))
	c.Expect("OK\r\n")
	pause()
	c.Send("lru_crawler mgdump all\r\n")
	c.Expect("OK\r\n")
	listed := map[string]bool{}
	for line := c.Line(); line != "EN"; line = c.Line() {
		key := strings.TrimPrefix(line, "mg ")
		if key != soakCounter && !strings.HasPrefix(strings.TrimPrefix(key, "pin:"), "soak/") {
			t.Fatalf("the listing has %q, which nobody wrote", line)
		}
		listed[key] = true
	}
	if !listed[soakCounter] {
		t.Fatalf("the listing of %d keys lacks %s", len(listed), soakCounter)
	}
	pause()
	if round%8 == 3 {
		c.Send("flush_all\r\n")
		c.Expect("OK\r\n")
	}
}

type soakFootprint struct {
	Goroutines      int
	HeapMiB, RSSMiB int64
}

func soakMeasure(t *testing.T) soakFootprint {
	debug.FreeOSMemory()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return soakFootprint{runtime.NumGoroutine(), int64(m.HeapAlloc >> 20), testbed.OwnRSS(t) >> 20}
}

func (settled soakFootprint) expectFlat(t *testing.T, round int) {
	testbed.Eventually(t, fmt.Sprint("goroutines to fall to ", settled.Goroutines), func() bool {
		return runtime.NumGoroutine() <= settled.Goroutines
	})
	// The cache's size changes from round to round, and the race detector
	// multiplies what the process holds.
	if now := soakMeasure(t); now.HeapMiB > settled.HeapMiB+16 || now.RSSMiB > settled.RSSMiB*3/2+16 {
		t.Fatalf("round %d: %+v, up from %+v", round, now, settled)
	}
}

// A soakWorker has keys of its own, so it knows what each may hold.
type soakWorker struct {
	id               int
	rng              *rand.Rand
	items            map[string]soakItem
	hits, increments int
}

type soakItem struct {
	parts []soakPart // the value, which would be too large to keep
	token uint64
	// With a TTL, the item ends between these times.
	earliest, latest time.Time
}

type soakPart struct {
	seed uint64
	size int
}

func (p soakPart) String() string {
	unit := strconv.FormatUint(p.seed, 36)
	return strings.Repeat(unit, p.size/len(unit)+1)[:p.size]
}

func (w *soakWorker) run(addr, dialect string) error {
	s, err := speakerDial(addr, dialect)
	if err != nil {
		return err
	}
	defer resetConn(s.Conn)
	for range soakOpsPerRound {
		if err := w.step(s); err != nil {
			return err
		}
		time.Sleep(soakPause)
	}
	return nil
}

func (w *soakWorker) step(s *speaker) error {
	verb := []string{"get", "get", "get", "set", "set", "set", "add", "cas", "append", "delete", "incr"}[w.rng.IntN(11)]
	if verb == "incr" {
		w.increments++
		_, err := s.do(speakerOp{verb: verb, key: soakCounter})
		return err
	}
	key := fmt.Sprintf("soak/%d/%d", w.id, w.rng.IntN(1+w.rng.IntN(soakKeysEach)))
	part := soakPart{w.rng.Uint64(), w.rng.IntN([]int{16, 300, 5 << 10, 100 << 10}[w.rng.IntN(4)])}
	pinned := w.rng.IntN(5) == 0
	if pinned {
		key, part.size = "pin:"+key, part.size%300
	}
	item, written := w.items[key]
	op := speakerOp{verb: verb, key: key, ttl: []int{0, 0, 1, 3}[w.rng.IntN(4)]}
	switch {
	case verb == "append" && len(item.parts) > 4:
		return nil // stay below the limit on a value
	case verb == "cas":
		op.token = max(item.token, 1)
	}
	if verb != "get" && verb != "delete" {
		op.value = part.String()
	}

	sent := time.Now()
	res, err := s.do(op)
	if err != nil {
		return err
	}
	mayBeThere := written && (item.latest.IsZero() || sent.Before(item.latest))
	mustBeThere := written && pinned && (item.earliest.IsZero() || time.Now().Before(item.earliest))
	wasThere, known := res.ok != (verb == "add"), verb != "set" && (verb != "cas" || res.ok || item.token != 0)
	if known && (wasThere && !mayBeThere || !wasThere && mustBeThere) {
		return fmt.Errorf("%s %s %s: succeeded: %v, but the key held %+v", s.dialect, verb, key, res.ok, item)
	}
	if !res.ok {
		return nil
	}
	return w.record(op, res, part, sent)
}

// record checks and notes an operation that succeeded.
func (w *soakWorker) record(op speakerOp, res speakerResult, part soakPart, sent time.Time) error {
	item := w.items[op.key]
	switch op.verb {
	case "delete":
		delete(w.items, op.key)
		return nil
	case "get":
		w.hits++
		var want strings.Builder
		for _, p := range item.parts {
			want.WriteString(p.String())
		}
		if res.value != want.String() || item.token != 0 && res.token != item.token {
			return fmt.Errorf("%s holds %.60q (%d bytes, token %d), want %.60q (%d bytes, token %d)",
				op.key, res.value, len(res.value), res.token, want.String(), want.Len(), item.token)
		}
	case "append":
		item.parts = append(item.parts, part)
	default:
		item = soakItem{parts: []soakPart{part}}
		if ttl := time.Duration(op.ttl) * time.Second; ttl > 0 {
			const clockStep = 100 * time.Millisecond // deadlines are rounded up
			item.earliest, item.latest = sent.Add(ttl), time.Now().Add(ttl+clockStep)
		}
	}
	item.token = res.token
	w.items[op.key] = item
	return nil
}
