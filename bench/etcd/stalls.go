package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/memcas/memcas/bench/internal/driver"
	"github.com/memcas/memcas/store"
)

// The rows here store much data, and time small writes while the nodes copy it.

const (
	largeValueLen = 4 << 10
	pollInterval  = 10 * time.Millisecond
	longestCopy   = 10 * time.Minute
)

// largeData writes keys with large values, and starts again at the first after the last.
type largeData struct {
	group      *group
	keys, next int
	noise      []byte
}

// storeLargeData stores the data, and waits for the snapshots which that causes.
func (c *config) storeLargeData(ctx context.Context, g *group) (*largeData, error) {
	d := &largeData{group: g, keys: c.largeMiB << 20 / largeValueLen, noise: make([]byte, 2*largeValueLen)}
	_, _ = rand.NewChaCha8([32]byte{}).Read(d.noise) // It never fails.
	for d.next < d.keys {
		if err := d.writeSome(ctx); err != nil {
			return nil, err
		}
	}
	for slices.Contains(g.writingSnapshots(), true) && ctx.Err() == nil {
		driver.Sleep(ctx, pollInterval)
	}
	return d, ctx.Err()
}

// writeSome writes the next MiB. A node that is stalled may refuse; then the next
// call writes the same keys again.
func (d *largeData) writeSome(ctx context.Context) error {
	refused := false
	err := driver.Session{Conn: d.group.control, Codec: textCodec}.EachOp(ctx, driver.Window, func(i int, op *store.Op) {
		key := (d.next + i) % d.keys
		op.Kind = store.Set
		op.Key = fmt.Append(op.Key[:0], "pin:large/", key)
		op.Value = d.noise[key%largeValueLen:][:largeValueLen]
	}, func(_ int, op *store.Op, r *store.Result) error {
		if r.Status == store.Unavailable || r.Status == store.Unknown {
			refused = true
		} else if r.Status != store.OK {
			return fmt.Errorf("storing %s failed: %q", op.Key, r.Value)
		}
		return nil
	})
	if !refused {
		d.next += driver.Window
	}
	return err
}

// writingSnapshots says for each node whether it is writing a snapshot. A node
// keeps one, so it has two only until the new one is complete.
func (g *group) writingSnapshots() []bool {
	writing := make([]bool, len(g.nodes))
	for i := range writing {
		names, _ := filepath.Glob(filepath.Join(g.dataDir(i), "snapshots", "*")) // The pattern is valid.
		writing[i] = len(names) > 1
	}
	return writing
}

// duringSnapshots overwrites the data until every node has written a snapshot of
// it. The overwriting pauses during a snapshot, and only those times count.
func (c *config) duringSnapshots(ctx context.Context, p *participant) ([]figure, error) {
	ctx, cancel := context.WithTimeout(ctx, longestCopy)
	defer cancel()
	g := p.group
	data, err := c.storeLargeData(ctx, g)
	if err != nil {
		return nil, err
	}
	return timeWrites(ctx, g, func(measuring *stopwatch) error {
		started := make([]bool, len(g.nodes))
		for ctx.Err() == nil {
			writing := g.writingSnapshots()
			for i := range started {
				started[i] = started[i] || writing[i]
			}
			busy := slices.Contains(writing, true)
			measuring.set(busy)
			switch {
			case busy:
				driver.Sleep(ctx, pollInterval)
			case !slices.Contains(started, false):
				return nil
			default:
				if err := data.writeSome(ctx); err != nil {
					return err
				}
			}
		}
		return fmt.Errorf("waiting for a snapshot on every node: %w", ctx.Err())
	})
}

// duringBackup has memcasctl save the data to the same disk.
func (c *config) duringBackup(ctx context.Context, p *participant) ([]figure, error) {
	ctx, cancel := context.WithTimeout(ctx, longestCopy)
	defer cancel()
	g := p.group
	memcasctl, err := exec.LookPath(c.memcasctl)
	if err != nil {
		return nil, fmt.Errorf("-memcasctl: %w", err)
	}
	if _, err := c.storeLargeData(ctx, g); err != nil {
		return nil, err
	}
	return timeWrites(ctx, g, func(measuring *stopwatch) error {
		measuring.set(true)
		out, err := exec.CommandContext(ctx, memcasctl, "backup", filepath.Join(g.dir, "backup"), "--peer", g.peers[0]).CombinedOutput()
		if err != nil {
			return fmt.Errorf("memcasctl backup: %w: %q", err, out)
		}
		return nil
	})
}

// A stopwatch marks the times during which writes count.
type stopwatch struct {
	running atomic.Bool
	since   time.Time
	total   time.Duration
}

func (s *stopwatch) set(running bool) {
	if s.running.Swap(running) {
		s.total += time.Since(s.since)
	}
	s.since = time.Now()
}

// timeWrites has two clients on each node write small values while work runs. A
// write counts if the stopwatch runs when it starts or ends.
func timeWrites(ctx context.Context, g *group, work func(*stopwatch) error) ([]figure, error) {
	before, err := g.logStats(ctx)
	if err != nil {
		return nil, err
	}
	var (
		measuring stopwatch
		done      atomic.Bool
		clients   errgroup.Group

		mu      sync.Mutex // guards longest and failed
		longest time.Duration
		failed  float64
	)
	for i := range 2 * len(g.nodes) {
		clients.Go(func() error {
			conn, err := g.dial(ctx, i)
			if err != nil {
				return err
			}
			defer conn.Close()
			set := store.Op{Kind: store.Set, Key: fmt.Append(nil, "pin:probe/", i), Value: make([]byte, valueLen)}
			for !done.Load() {
				counts, began := measuring.running.Load(), time.Now()
				r, err := driver.Session{Conn: conn, Codec: textCodec}.Do(ctx, set)
				if err != nil {
					return err
				}
				if counts || measuring.running.Load() {
					mu.Lock()
					longest = max(longest, time.Since(began))
					if r.Status != store.OK {
						failed++
					}
					mu.Unlock()
				}
				driver.Sleep(ctx, time.Millisecond)
			}
			return nil
		})
	}
	err = work(&measuring)
	measuring.set(false)
	done.Store(true)
	if err := errors.Join(err, clients.Wait()); err != nil {
		return nil, err
	}
	after, err := g.logStats(ctx)
	return []figure{
		{longestWrite, longest.Seconds() * 1000}, {failedWrites, failed},
		{elections, after.term - before.term}, {seconds, measuring.total.Seconds()},
	}, err
}
