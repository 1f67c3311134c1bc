package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/memcas/memcas/bench/internal/process"
	"github.com/memcas/memcas/protocol"
)

// A scenario is a group of trials that share the same running servers.
type scenario struct {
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
	memcas bool // only memcas takes part
	once   bool // its figures do not vary, so one round is enough
	rounds int  // in place of Comparison.Rounds

	// turn measures one server. In round 0 the figures are dropped.
	turn func(ctx context.Context, p *participant, round int) (figures, error)
}

// figures holds what a turn measured. The first is the trial's main figure.
type figures []figure

type figure struct {
	metric Metric
	value  float64
}

// A participant is a server in a scenario.
type participant struct {
	Server
	running *process.Server // nil unless it takes part
	target  Target
	index   int // in the commands
	data    workload
	err     error // why it dropped out
}

func (p *participant) canRun(t trial) bool {
	return slices.Contains(p.Protocols, t.syntax.String()) && (p.Recipes || !t.recipe) && (p.memcas || !t.memcas)
}

// whileRunning runs f, unless the server takes no part or has failed. Suspending a
// server between its turns keeps its background work out of the others' figures.
func (p *participant) whileRunning(what string, f func() error) {
	if p.running == nil || p.err != nil {
		return
	}
	p.running.Resume()
	defer p.running.Suspend()
	if err := f(); err != nil {
		p.err = fmt.Errorf("%s, %s: %w", what, p.Name, p.running.Explain(err))
	}
}

// runScenario adds a scenario's rows to the results. A server that fails in it has
// no figures in them.
func (c *Comparison) runScenario(ctx context.Context, s scenario, results *Results) (err error) {
	participants := make([]*participant, len(results.Servers))
	for i, server := range results.Servers {
		participants[i] = &participant{Server: server, index: i}
		c.startServer(ctx, participants[i], s)
	}
	samples := make([][][]figures, len(s.trials))
	for i, t := range s.trials {
		samples[i] = c.takeTurns(ctx, t, participants)
	}
	for _, p := range participants {
		failure := p.finish(ctx, s)
		if failure != nil {
			err = errors.Join(err, failure)
			for _, byServer := range samples {
				byServer[p.index] = nil
			}
		}
	}
	for i, t := range s.trials {
		results.addTrial(t.name, samples[i])
	}
	return err
}

// startServer starts the server and stores the scenario's data, if it can take part.
func (c *Comparison) startServer(ctx context.Context, p *participant, s scenario) {
	if s.tls && !strings.Contains(p.Command, "{tls}") || !slices.ContainsFunc(s.trials, p.canRun) {
		return
	}
	c.progress("%s: starting %s", s.trials[0].name, p.Name)
	launch := process.Launch{Command: p.Command, MemoryMiB: s.memoryMiB, TLS: s.tls, CPUs: c.ServerCPUs, Timeout: DefaultTimeout}
	p.running, p.err = launch.Start(ctx)
	if p.err != nil {
		return
	}
	p.target = Target{Addrs: []string{p.running.Addr}, TLS: p.running.TLS}
	p.whileRunning(s.trials[0].name, func() error {
		if s.data == nil {
			return nil
		}
		p.data = newWorkload(&p.target, s.data)
		cache, isCache := p.data.(*cacheData)
		if isCache && s.prefill > 0 {
			cache.prefill = s.prefill
		}
		defer process.AwaitIdle(ctx, p.running.CPUTime)
		return p.data.prepare(ctx)
	})
}

// takeTurns returns each server's figures in each round.
func (c *Comparison) takeTurns(ctx context.Context, t trial, participants []*participant) [][]figures {
	samples := make([][]figures, len(participants))
	first, last := 0, cmp.Or(t.rounds, c.Rounds)
	if t.once {
		first, last = 1, 1
	}
	for round := first; round <= last; round++ {
		for _, p := range participants {
			if !p.canRun(t) {
				continue
			}
			p.whileRunning(t.name, func() error {
				c.progress("%s: %s, round %d of %d", t.name, p.Name, round, last)
				f, err := t.turn(ctx, p, round)
				if round > 0 {
					samples[p.index] = append(samples[p.index], f)
				}
				return err
			})
		}
	}
	return samples
}

// finish checks the final counts, stops the server and says why it failed, if it did.
func (p *participant) finish(ctx context.Context, s scenario) error {
	if p.running == nil {
		return p.err
	}
	defer p.running.Stop()
	if p.data == nil {
		return p.err
	}
	p.whileRunning(s.trials[0].name, func() error { return p.data.verify(ctx) })
	if !s.data.Pinned { // Only pinned keys can outlive the process.
		return p.err
	}
	p.running.Resume()
	return errors.Join(p.err, cleanUpAfter(ctx, s.data, p.data.cleanUp))
}
