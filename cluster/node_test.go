package cluster

import (
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/memcas/memcas/internal/format1"
	"github.com/memcas/memcas/internal/raftnode"
	"github.com/memcas/memcas/internal/testbed"
	"github.com/memcas/memcas/store"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "8") // The tests mostly wait for timeouts. The command line can still change this.
	goleak.VerifyTestMain(m)
}

func TestNoFolderUntilSomethingIsStored(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "a", "b")
	n := open(t, Config{Dir: dir})
	want(t, n, get("pin:a"), store.NotFound)
	want(t, n, del("pin:a"), store.NotFound)
	want(t, n, store.Op{Kind: store.Incr, Key: []byte("pin:a")}, store.NotFound)
	for item, err := range n.Scan(true) {
		t.Errorf("scanned %v, %v", item, err)
	}
	if _, err := os.Stat(filepath.Dir(dir)); !errors.Is(err, fs.ErrNotExist) || n.Status().Role != "idle" {
		t.Fatalf("before any write: %v, role %s", err, n.Status().Role)
	}

	want(t, n, set("pin:a", "1"), store.OK)
	compact(t, n)
	must(t, filepath.Walk(filepath.Dir(dir), func(path string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s has mode %v", path, info.Mode())
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil // The old snapshot has been retired meanwhile.
		}
		return err
	}))
}

func TestNewFolderIsMarkedForTheOldRelease(t *testing.T) {
	t.Parallel()
	n := open(t, Config{Dir: t.TempDir()})
	want(t, n, set("pin:a", "1"), store.OK)
	must(t, n.Close())
	if files(t, n.cfg.Dir)["raft.db"] == "" || format1.Present(n.cfg.Dir) {
		t.Error("the mark is missing, or is taken for data of format 1")
	}
	wantValue(t, open(t, n.cfg), "pin:a", "1")
}

func TestWritesAreRefusedWithoutAFolder(t *testing.T) {
	file := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(file, nil, 0o600))
	for dir, reason := range map[string]string{"": "no data folder", filepath.Join(file, "dir"): "not a directory"} {
		n := open(t, Config{Dir: dir})
		wantRefusal(t, n, set("pin:a", "1"), reason)
		want(t, n, get("pin:a"), store.NotFound)
		if s := n.Status(); s.Quorum || !strings.Contains(s.Problem, reason) {
			t.Errorf("status %+v", s)
		}
	}
}

func TestTwoServersOnOneFolder(t *testing.T) {
	cfg := Config{Dir: t.TempDir()}
	first, second := open(t, cfg), open(t, cfg)
	want(t, first, set("pin:a", "1"), store.OK)
	if err := openError(cfg); !errors.Is(err, ErrInUse) {
		t.Errorf("a third server: %v", err)
	}
	wantRefusal(t, second, set("pin:a", "2"), ErrInUse.Error())
	wantRefusal(t, second, get("pin:a"), ErrInUse.Error()) // and not a miss
	must(t, first.Close())
	wantValue(t, second, "pin:a", "1")
}

func TestRestartKeepsItemsAndTokensRise(t *testing.T) {
	n := open(t, Config{Dir: t.TempDir()})
	want(t, n, set("pin:old", "in the snapshot"), store.OK)
	compact(t, n)
	kept := want(t, n, store.Op{Kind: store.Set, Key: []byte("pin:new"), Value: []byte("in the log"), Flags: 7, TTL: time.Hour}, store.OK)
	last := want(t, n, set("pin:gone", ""), store.OK).Token
	want(t, n, del("pin:gone"), store.OK)

	for _, skew := range []time.Duration{-24 * time.Hour, 200 * 365 * 24 * time.Hour, 0} {
		n.cfg.Now = func() time.Time { return time.Now().Add(skew) }
		n = reopen(t, n)
		if s := n.Stats(); s.Items != 2 || s.Sets != 0 {
			t.Errorf("after a restart: %d items and %d sets counted", s.Items, s.Sets)
		}
		wantValue(t, n, "pin:old", "in the snapshot")
		if r := wantValue(t, n, "pin:new", "in the log"); r.Token != kept.Token || r.Flags != 7 || r.TTL > time.Hour || r.TTL < 59*time.Minute {
			t.Errorf("with the clock off by %v: %+v", skew, r)
		}
		token := want(t, n, set("pin:gone", ""), store.OK).Token
		if token <= last || token >= 1<<53 {
			t.Errorf("with the clock off by %v, token %d follows %d", skew, token, last)
		}
		last = token
		want(t, n, del("pin:gone"), store.OK)
	}
}

func TestExpiryIsReportedUnaskedAndLasts(t *testing.T) {
	n := open(t, Config{Dir: t.TempDir()})
	var changes atomic.Int32
	defer n.Observe(func([]byte) { changes.Add(1) })()
	start := time.Now()
	want(t, n, lease(100*time.Millisecond), store.OK)
	testbed.Eventually(t, "the expiry", func() bool { return changes.Load() == 2 })
	if time.Since(start) < 100*time.Millisecond {
		t.Errorf("it expired after %v", time.Since(start))
	}
	want(t, reopen(t, n), get("pin:lock"), store.NotFound)
}

func TestLoneReadsAreNotLogged(t *testing.T) {
	n := open(t, Config{Dir: t.TempDir()})
	want(t, n, set("pin:a", "1"), store.OK)
	before := n.Status().Syncs
	for range 100 {
		b := store.Batch{Ops: []store.Op{get("pin:a")}, NoWait: true}
		n.Do(&b)
		if len(b.Results) != 1 || string(b.Results[0].Value) != "1" {
			t.Fatalf("a read that may not wait gave %v", b.Results)
		}
	}
	if after := n.Status().Syncs; after > before+10 { // An idle node tests its disk now and then.
		t.Errorf("100 reads cost %d syncs", after-before)
	}
}

func TestWinOfAStaleItemLasts(t *testing.T) {
	n := open(t, Config{Dir: t.TempDir()})
	want(t, n, set("pin:a", "1"), store.OK)
	want(t, n, store.Op{Kind: store.Delete, Mode: store.Invalidate, Key: []byte("pin:a")}, store.OK)
	first := wantValue(t, n, "pin:a", "1")
	if second := wantValue(t, reopen(t, n), "pin:a", "1"); first.State&store.Won == 0 || second.State&store.Won != 0 {
		t.Errorf("the states before and after a restart are %b and %b", first.State, second.State)
	}
}

func TestWritesShareSyncs(t *testing.T) {
	const writers, each = 32, 20
	n := open(t, Config{Dir: t.TempDir()})
	want(t, n, set("pin:n", "0"), store.OK)
	var wg sync.WaitGroup
	for range writers {
		wg.Go(func() {
			for range each {
				do(n, store.Op{Kind: store.Incr, Key: []byte("pin:n"), Delta: 1})
			}
		})
	}
	wg.Wait()
	wantValue(t, n, "pin:n", fmt.Sprint(writers*each))
	if syncs := n.Status().Syncs; syncs > writers*each/2 {
		t.Errorf("%d syncs for %d writes", syncs, writers*each)
	}
}

func TestBatchLimits(t *testing.T) {
	n := open(t, Config{Dir: t.TempDir()})
	value := strings.Repeat("v", 100<<10)
	b := store.Batch{Ops: []store.Op{set("pin:a", value), set("pin:b", strings.Repeat(value, 11)), set("pin:"+value, ""), set("other", "")}, NoWait: true}
	n.Do(&b)
	if len(b.Results) != 0 {
		t.Fatalf("NoWait gave %v", b.Results)
	}
	b.NoWait = false
	n.Do(&b)
	for i, status := range []store.Status{store.OK, store.TooLarge, store.BadKey, store.Unavailable} {
		if b.Results[i].Status != status {
			t.Errorf("operation %d gave %v, want %v", i, b.Results[i].Status, status)
		}
	}

	for limit, results := range map[int]int{1: 1, 450 << 10: 5, 0: 100} {
		b = store.Batch{ValueLimit: limit}
		for range 100 {
			b.Ops = append(b.Ops, get("pin:a"))
		}
		n.Do(&b)
		if len(b.Results) != results || len(b.Values) != results*len(value) || string(b.Results[results-1].Value) != value {
			t.Errorf("ValueLimit %d gave %d results and %d bytes, want %d results", limit, len(b.Results), len(b.Values), results)
		}
	}
}

func TestSettingsMustSuitTheData(t *testing.T) {
	n := open(t, Config{Dir: t.TempDir(), PinBytes: 1 << 20, PinPrefixes: []string{"lock:", "unused:"}})
	big := strings.Repeat("v", 700<<10)
	want(t, n, set("lock:a", big), store.OK)
	want(t, n, set("lock:b", big), store.NoMemory)
	must(t, n.SetLimit(2<<20))
	want(t, n, set("lock:b", big), store.OK)

	n = reopen(t, n)
	if s := n.Stats(); s.Limit != 2<<20 || s.Items != 2 {
		t.Fatalf("after a restart with the same flags: %+v", s)
	}
	must(t, n.Close())
	before := files(t, n.cfg.Dir)
	for reason, cfg := range map[string]Config{
		"pinned memory is 1200000": {Dir: n.cfg.Dir, PinBytes: 1_200_000, PinPrefixes: []string{"lock:"}},
		"would hide keys":          {Dir: n.cfg.Dir},
	} {
		err := openError(cfg)
		wantError(t, err, reason)
		if !errors.Is(err, ErrSettings) || !maps.Equal(before, files(t, n.cfg.Dir)) {
			t.Errorf("%v: not ErrSettings, or the folder has changed", err)
		}
	}

	n = open(t, Config{Dir: n.cfg.Dir, PinBytes: 8 << 20, MaxValue: 2 << 20, PinPrefixes: []string{"lo", "new:"}})
	want(t, n, set("new:c", big+big), store.OK)
	// Replay must decide as the first run did, under the settings of its time.
	n = reopen(t, n)
	if s := n.Stats(); s.Limit != 8<<20 || s.Items != 3 {
		t.Fatalf("under the new settings: %+v", s)
	}
}

func TestDiskUseFollowsLiveData(t *testing.T) {
	n := open(t, Config{Dir: t.TempDir()})
	value := strings.Repeat("v", 200<<10)
	for i := range 400 {
		want(t, n, set("pin:a", fmt.Sprint(i, value)), store.OK)
	}
	n = reopen(t, n)
	wantValue(t, n, "pin:a", fmt.Sprint(399, value))
	must(t, n.Close())
	size := 0
	for _, data := range files(t, n.cfg.Dir) {
		size += len(data)
	}
	if size > 64<<20 {
		t.Errorf("80 MiB of writes to one key take %d MiB", size>>20)
	}
}

func TestClosedNodeRefuses(t *testing.T) {
	for _, written := range []bool{false, true} {
		n := open(t, Config{Dir: t.TempDir()})
		if written {
			want(t, n, set("pin:a", "1"), store.OK)
		}
		must(t, n.Close())
		wantRefusal(t, n, set("pin:a", "2"), raftnode.ErrClosed.Error())
		wantRefusal(t, n, get("pin:a"), raftnode.ErrClosed.Error())
	}
}

func TestBadConfigs(t *testing.T) {
	const a, b = "127.0.0.1:1", "127.0.0.1:2"
	dir := filepath.Join(t.TempDir(), "never")
	noAuthority := testbed.NewCerts(t).ServerConfig()
	for _, c := range []struct {
		cfg    Config
		reason string
	}{
		{Config{Dir: dir, Addr: a}, "needs both"},
		{Config{Dir: dir, Peers: []string{a}}, "needs both"},
		{Config{Addr: a, Peers: []string{a}}, "needs a data folder"},
		{Config{Dir: dir, Addr: a, Peers: []string{b}}, "do not include"},
		{Config{Dir: dir, Addr: a, Peers: []string{a, "localhost"}}, "not HOST:PORT"},
		{Config{Dir: dir, Addr: a, Peers: []string{a, "localhost:0"}}, "not HOST:PORT"},
		{Config{Dir: dir, Addr: a, Peers: []string{a, "192.0.2.1:1"}}, "needs TLS"},
		{Config{Dir: dir, Addr: a, Peers: []string{a, "b.invalid:1"}}, "needs TLS"},
		{Config{Dir: dir, Addr: a, Peers: []string{a}, Listen: ":1"}, "needs TLS"},
		{Config{Dir: dir, Addr: a, Peers: []string{a}, TLS: noAuthority}, "authority of its own"},
	} {
		err := c.cfg.complete() // the first step of Open; it binds and dials nothing
		wantError(t, err, c.reason)
		if !errors.Is(err, ErrConfig) {
			t.Errorf("%v is not ErrConfig", err)
		}
	}
}

func TestCloseWhileLoading(t *testing.T) {
	t.Parallel()
	n := open(t, Config{Dir: t.TempDir()})
	want(t, n, set("pin:a", "1"), store.OK)
	must(t, n.Close())
	for i := range 30 {
		starting, err := Start(n.cfg)
		must(t, err)
		time.Sleep(time.Duration(i) * 200 * time.Microsecond)
		must(t, starting.Close())
	}
	wantValue(t, open(t, n.cfg), "pin:a", "1")
}
