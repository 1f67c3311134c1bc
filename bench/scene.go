package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/memcas/memcas/protocol"
)

// A scene is some trials that share the same running servers.
type scene struct {
	memoryMiB int
	tls       bool
	data      *Load // if set, the trials play on this load's keys
	prefill   int   // if set, how many of those keys are stored first
	trials    []trial
}

// A trial is one row of the results.
type trial struct {
	name   string
	suites []string
	syntax protocol.Syntax
	recipe bool // it needs Server.Recipes
	once   bool // its figures do not vary, so one round is enough
	rounds int  // in place of Comparison.Rounds

	// turn measures one server. In round 0 the figures are dropped.
	turn func(ctx context.Context, e *entrant, round int) (figures, error)
}

// figures holds what a turn measured. The first is the trial's main figure.
type figures []measured

type measured struct {
	metric *Metric
	value  float64
}

// An entrant is a server in a scene.
type entrant struct {
	Server
	*process     // nil unless it takes part
	index    int // in the commands
	data     workload
	err      error // why it dropped out
}

func (e *entrant) speaks(t trial) bool {
	return slices.Contains(e.Protocols, t.syntax.String()) && (e.Recipes || !t.recipe)
}

// awake runs f, unless the server takes no part or has failed. Suspending a
// server between its turns keeps its background work out of the others' figures.
func (e *entrant) awake(what string, f func() error) {
	if e.process == nil || e.err != nil {
		return
	}
	e.signal(syscall.SIGCONT)
	defer e.signal(syscall.SIGSTOP)
	if err := f(); err != nil {
		e.err = fmt.Errorf("%s, %s: %w", what, e.Name, e.explain(err))
	}
}

// stage runs a scene. A server that fails in it has no figures in the rows.
func (c *Comparison) stage(ctx context.Context, s scene, servers []Server) (rows []Row, err error) {
	entrants := make([]*entrant, len(servers))
	for i, server := range servers {
		entrants[i] = &entrant{Server: server, index: i}
		c.enter(ctx, entrants[i], s)
	}
	samples := make([][][]figures, len(s.trials))
	for i, t := range s.trials {
		samples[i] = c.takeTurns(ctx, t, entrants)
	}
	for _, e := range entrants {
		if failure := e.leave(ctx, s); failure != nil {
			err = errors.Join(err, failure)
			for _, byServer := range samples {
				byServer[e.index] = nil
			}
		}
	}
	for i, t := range s.trials {
		rows = append(rows, newRows(t.name, samples[i])...)
	}
	return rows, err
}

// enter starts the server and stores the scene's data, if it can take part.
func (c *Comparison) enter(ctx context.Context, e *entrant, s scene) {
	if s.tls && !strings.Contains(e.Command, "{tls}") || !slices.ContainsFunc(s.trials, e.speaks) {
		return
	}
	c.progress("%s: starting %s", s.trials[0].name, e.Name)
	e.process, e.err = launch{e.Command, s.memoryMiB, s.tls, c.ServerCPUs}.start(ctx)
	e.awake(s.trials[0].name, func() error {
		if s.data == nil {
			return nil
		}
		e.data = newWorkload(&e.target, s.data)
		if v, ok := e.data.(*values); ok && s.prefill > 0 {
			v.prefill = s.prefill
		}
		defer e.settle(ctx)
		return e.data.prepare(ctx)
	})
}

// settle waits until the server is idle, so that the work which filling leaves to
// its background threads is not charged to the first turns.
func (e *entrant) settle(ctx context.Context) {
	const step, idle, tries = 50 * time.Millisecond, 2 * time.Millisecond, 100
	for range tries {
		before := e.cpuTime()
		if sleep(ctx, step); e.cpuTime()-before < idle {
			return
		}
	}
}

// takeTurns returns each server's figures in each round.
func (c *Comparison) takeTurns(ctx context.Context, t trial, entrants []*entrant) [][]figures {
	samples := make([][]figures, len(entrants))
	first, last := 0, cmp.Or(t.rounds, c.Rounds)
	if t.once {
		first, last = 1, 1
	}
	for round := first; round <= last; round++ {
		for _, e := range entrants {
			if !e.speaks(t) {
				continue
			}
			e.awake(t.name, func() error {
				c.progress("%s: %s, round %d of %d", t.name, e.Name, round, last)
				f, err := t.turn(ctx, e, round)
				if round > 0 {
					samples[e.index] = append(samples[e.index], f)
				}
				return err
			})
		}
	}
	return samples
}

// leave checks the final counts, stops the server and says why it failed, if it did.
func (e *entrant) leave(ctx context.Context, s scene) error {
	if e.process == nil {
		return e.err
	}
	defer e.stop()
	if e.data == nil {
		return e.err
	}
	e.awake(s.trials[0].name, func() error { return e.data.verify(ctx) })
	if !s.data.Pinned { // nothing else can outlive the process
		return e.err
	}
	e.signal(syscall.SIGCONT)
	return errors.Join(e.err, tidy(ctx, s.data, e.data.cleanUp))
}
