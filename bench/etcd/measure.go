package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/memcas/memcas/bench/internal/driver"
	"github.com/memcas/memcas/bench/internal/process"
)

// A participant is an entry whose row is being measured.
type participant struct {
	entry
	group   *group   // nil unless its servers run
	data    workload // on those servers
	version string
	command []string
	turns   [][]figure
	err     error // why it dropped out
}

// measure has the servers of a row take turns. It returns those that did not fail.
func (c *config) measure(ctx context.Context, r row) ([]*participant, error) {
	var participants []*participant
	for _, e := range r.entries {
		if hasProgram(e.system) {
			participants = append(participants, &participant{entry: e})
		}
	}
	rounds := c.rounds
	if r.slow {
		rounds = 1
	}
	for round := 1; round <= rounds; round++ {
		for i, p := range participants {
			if p.err != nil {
				continue
			}
			attach := c.attach != "" && i == 0 && round == rounds
			p.err = c.takeTurn(ctx, r, p, attach)
			if p.err != nil || r.fresh || round == rounds {
				p.finish(ctx)
			}
		}
	}
	var failures []error
	for _, p := range participants {
		if p.err != nil {
			failures = append(failures, fmt.Errorf("%s, %s: %w", r.name, p.name, p.err))
		}
	}
	return slices.DeleteFunc(participants, func(p *participant) bool { return p.err != nil }), errors.Join(failures...)
}

func (c *config) takeTurn(ctx context.Context, r row, p *participant, attach bool) error {
	if p.group == nil {
		if err := c.start(ctx, r, p); err != nil {
			return err
		}
	}
	// Suspending a cluster between its turns would cause elections. So the work that
	// a turn leaves behind, such as a snapshot, ends before the next server's turn.
	defer process.AwaitIdle(ctx, p.group.cpuTime)
	if attach {
		stop, err := c.startAttached(p.group)
		if err != nil {
			return err
		}
		defer stop()
	}
	var figures []figure
	var err error
	if r.turn != nil {
		figures, err = r.turn(ctx, p)
	} else {
		figures, err = c.timedTurn(ctx, r, p)
	}
	p.turns = append(p.turns, figures)
	return err
}

// start starts a participant's servers, and stores its data.
func (c *config) start(ctx context.Context, r row, p *participant) (err error) {
	p.group, err = c.startGroup(ctx, p.system, r.nodes)
	if err != nil {
		return err
	}
	p.command = p.system.command(p.group, 0)
	p.version, err = p.system.version(ctx, p.group.control)
	if err != nil || p.workload == nil {
		return err
	}
	p.data = p.workload()
	defer process.AwaitIdle(ctx, p.group.cpuTime)
	return p.data.Prepare(ctx, p.group.control)
}

// finish checks the totals, and stops the servers.
func (p *participant) finish(ctx context.Context) {
	if p.group == nil {
		return
	}
	if p.err == nil && p.data != nil {
		p.err = p.data.Verify(ctx, p.group.control)
	}
	if p.err != nil {
		p.err = p.group.explain(p.err)
	}
	p.group.stop()
	p.group = nil
}

// timedTurn runs the workload's scripts for the length of a turn.
func (c *config) timedTurn(ctx context.Context, r row, p *participant) ([]figure, error) {
	conns := r.conns
	if p.multiplex {
		conns = r.nodes
	}
	pipes := make([]driver.Pipe, conns)
	for i := range pipes {
		conn, err := p.group.dial(ctx, i)
		if err != nil {
			return nil, err
		}
		defer conn.Close()
		pipes[i].Conn = conn
	}
	for i := range r.conns * r.depth {
		pipe := &pipes[i%conns]
		pipe.Scripts = append(pipe.Scripts, p.data.Script(i))
	}

	before, err := p.group.logStats(ctx)
	hasStats := !errors.Is(err, errNotMemcas)
	if err != nil && hasStats {
		return nil, err
	}
	duration := c.duration
	if r.fresh {
		duration /= 2
	}
	round := driver.Round{Warmup: duration / 5, Duration: duration, Timeout: timeout, ServerCPU: p.group.cpuTime}
	result, err := round.RunPipes(ctx, pipes)
	switch {
	case err != nil:
		return nil, err
	case result.Refused > 0:
		return nil, fmt.Errorf("the server refused %d operations after %d; if its memory is full, shorten -time", result.Refused, result.Ops)
	}
	figures := []figure{
		{throughput, result.Throughput}, {p99, result.Latency.P99 / 1000},
		{perServerCPU, result.PerServerCPU()}, {serverCores, result.ServerCores}, {loadCores, result.LoadCores},
	}
	if !hasStats {
		return figures, nil
	}
	after, err := p.group.logStats(ctx)
	return append(figures, figure{syncRate, (after.syncs - before.syncs) / (round.Warmup + round.Duration).Seconds()}), err
}
