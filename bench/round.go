package bench

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/memcas/memcas/bench/internal/driver"
	"github.com/memcas/memcas/bench/internal/keys"
	"github.com/memcas/memcas/protocol"
	"github.com/memcas/memcas/store"
)

// A round is one timed run of a load on data that is already stored.
type round struct {
	*Load
	number    uint64               // gives rounds on the same data different random numbers
	serverCPU func() time.Duration // nil unless the server is our child
}

func (r *round) timed(t *Target) *driver.Round {
	return &driver.Round{
		Warmup: r.Warmup, Duration: r.Duration, Timeout: t.timeout(), Rate: r.Rate, Spin: r.Spin,
		Progress: r.Progress, ServerCPU: r.serverCPU,
	}
}

func (r *round) loops() int { return min(r.Threads, r.Conns) }

// A workerState is what the scripts of one goroutine share.
type workerState struct {
	codec  protocol.Codec
	random *rand.Rand
	picker keys.Picker
	result store.Result // of the reply that is being checked
}

func (w *workerState) pickRank() int { return int(w.picker.Pick(w.random)) }

func (r *round) newWorker(i, ranks int) *workerState {
	random := rand.New(rand.NewPCG(r.Seed, r.number<<32|uint64(i)))
	return &workerState{codec: r.codec(), random: random, picker: keys.NewPicker(ranks, r.Zipf)}
}

// newWorkers returns a state for each event loop.
func (r *round) newWorkers(ranks int) []*workerState {
	workers := make([]*workerState, r.loops())
	for i := range workers {
		workers[i] = r.newWorker(i, ranks)
	}
	return workers
}

// A position says where a script runs.
type position struct{ loop, conn, server int }

// runScripts plays the round on event loops, with a script for each place in each
// connection's pipeline.
func (r *round) runScripts(ctx context.Context, t *Target, newScript func(position) driver.Script) (*driver.Result, error) {
	groups := make([][]driver.Pipe, r.loops())
	for i := range r.Conns {
		at := position{loop: i % len(groups), conn: i, server: i % len(t.Addrs)}
		session, err := t.dial(ctx, at.server, r.codec())
		if err == nil {
			defer session.Close()
			// A first reply proves that the server has accepted the connection. That keeps
			// this work out of the measurement, and the listen backlog from overflowing.
			_, err = session.Do(ctx, store.Op{Key: []byte(r.fullPrefix() + "probe")})
		}
		if err != nil {
			return nil, fmt.Errorf("connection %d of %d: %w", i+1, r.Conns, err)
		}
		pipe := driver.Pipe{Conn: session.Conn}
		for range r.Pipeline {
			pipe.Scripts = append(pipe.Scripts, newScript(at))
		}
		groups[at.loop] = append(groups[at.loop], pipe)
	}
	return r.timed(t).RunPipes(ctx, groups...)
}
