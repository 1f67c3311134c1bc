package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/memcas/memcas/bench/internal/process"
	"github.com/memcas/memcas/protocol"
	"github.com/memcas/memcas/store"
)

const mib = 1 << 20

// StandardFlags follow a server command that does not mention {port}. Both
// memcached and memcas take them.
const StandardFlags = "-l 127.0.0.1 -p {port} -m {mb} -t {threads} -c 4096 -u {user} {tls}"

// A Comparison says which servers to compare, and at what. Start from
// [DefaultComparison].
type Comparison struct {
	// Commands are shell commands that each run a server in the foreground. The
	// first is the one whose lead is reported, and the second sets the rate for
	// latency trials. "NAME: " before a command names it. These are replaced:
	//
	//	{port}     the loopback port to listen on; without it, StandardFlags are added
	//	{mb}       the memory limit in MiB
	//	{threads}  the number of ServerCPUs
	//	{tls}      memcached's TLS flags in TLS trials, which need it, and otherwise nothing
	//	{user}     the name of the present user
	//	{dir}      a temporary folder
	Commands []string

	Suites []string       // see [Suites]
	Only   *regexp.Regexp // if set, narrows the suites to the trials whose names match

	Rounds   int
	Duration time.Duration // of one server's turn in a round
	Seed     uint64

	Items, KeyLen, ValueSize int // in the trials of small values
	MemoryMiB                int // the limit in memory trials; trials of a full cache get half

	Trace          *Trace // for the trace suite
	TraceValueSize int    // where the trace gives none

	// ServerCPUs and LoadCPUs are the processors to run on. By default the server
	// gets the first that this process may use, and the load gets the last.
	ServerCPUs, LoadCPUs []int

	// Progress, if set, is told of each turn before it starts.
	Progress func(turn string)
}

// DefaultComparison returns the settings of the headline table, without commands.
func DefaultComparison() Comparison {
	return Comparison{
		Suites: []string{headline}, Rounds: 7, Duration: 250 * time.Millisecond, Seed: 1,
		Items: 1_000_000, KeyLen: 20, ValueSize: 32, MemoryMiB: 128, TraceValueSize: 4000,
	}
}

// Compare starts fresh servers for each group of trials, and has them take turns
// while the others are suspended. While it runs, the whole calling process is
// confined to LoadCPUs. It needs Linux. A server that fails has no figures for
// that group, and the rest goes on, so there may be results beside the error.
func Compare(ctx context.Context, c Comparison) (_ *Results, err error) {
	allowed, err := process.AllowedCPUs()
	if err != nil {
		return nil, err
	}
	if len(c.ServerCPUs) == 0 {
		c.ServerCPUs = allowed[:1]
	}
	if len(c.LoadCPUs) == 0 {
		c.LoadCPUs = allowed[len(allowed)-1:]
	}
	if err := c.check(allowed); err != nil {
		return nil, err
	}
	scenarios := c.chosenScenarios()
	if len(scenarios) == 0 {
		return nil, fmt.Errorf("--only %q matches no trial in the suites %v", c.Only, c.Suites)
	}

	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	defer func() { err = errors.Join(err, process.Confine(allowed)) }()
	if err := process.Confine(c.LoadCPUs); err != nil {
		return nil, err
	}
	results := &Results{Processor: process.Processor(), Seed: c.Seed, Items: c.Items, KeyLen: c.KeyLen, ValueSize: c.ValueSize, Rounds: c.Rounds, Servers: c.servers()}
	for i := range results.Servers {
		if err := c.probe(ctx, &results.Servers[i]); err != nil {
			return nil, err
		}
	}
	for i := 0; i < len(scenarios) && ctx.Err() == nil; i++ {
		err = errors.Join(err, c.runScenario(ctx, scenarios[i], results))
	}
	err = cmp.Or(err, ctx.Err())
	if len(results.Rows) == 0 {
		return nil, err
	}
	return results, err
}

func (c *Comparison) check(allowed []int) error {
	const minMemoryMiB, maxMemoryMiB = 8, 16 << 10
	for _, suite := range c.Suites {
		if !slices.Contains(Suites(), suite) {
			return fmt.Errorf("--suite %q: want one of %v", suite, Suites())
		}
	}
	usable := func(cpus []int) bool {
		return !slices.ContainsFunc(cpus, func(cpu int) bool { return !slices.Contains(allowed, cpu) })
	}
	pinned := c.baseLoad()
	pinned.Pinned = true
	return cmp.Or(
		require(len(c.Commands) > 0, "compare needs the command of at least one server"),
		require(!slices.ContainsFunc(c.Commands, func(s string) bool { return strings.TrimSpace(s) == "" }), "a server's command is empty"),
		require(len(c.Suites) > 0, "--suite: want one of %v", Suites()),
		require(c.Trace != nil || !slices.Contains(c.Suites, suiteTrace), "--suite trace needs --trace"),
		require(c.Rounds > 0, "--rounds %d: want at least 1", c.Rounds),
		require(c.Items > 0 && c.Items <= maxKeys, "--items %d: want 1 to %d", c.Items, maxKeys),
		require(c.MemoryMiB >= minMemoryMiB && c.MemoryMiB <= maxMemoryMiB, "--memory %d: want %d to %d MiB", c.MemoryMiB, minMemoryMiB, maxMemoryMiB),
		require(c.TraceValueSize >= 0 && c.TraceValueSize <= maxValue, "--trace-value-size %d: want 0 to %d", c.TraceValueSize, maxValue),
		require(usable(c.ServerCPUs), "--server-cpus %v: want some of %v", c.ServerCPUs, allowed),
		require(usable(c.LoadCPUs), "--load-cpus %v: want some of %v", c.LoadCPUs, allowed),
		require(c.Duration > 0, "--duration %v: want more than 0", c.Duration),
		pinned.check(),
	)
}

var namedCommand = regexp.MustCompile(`^([^:/]+):\s+(\S.*)$`)

func (c *Comparison) servers() []Server {
	servers := make([]Server, len(c.Commands))
	for i, command := range c.Commands {
		s := Server{Name: filepath.Base(strings.Fields(command)[0]), Command: command}
		m := namedCommand.FindStringSubmatch(command)
		if m != nil {
			s.Name, s.Command = m[1], m[2]
		}
		if slices.ContainsFunc(servers[:i], func(other Server) bool { return other.Name == s.Name }) {
			s.Name = fmt.Sprintf("%s #%d", s.Name, i+1)
		}
		if !strings.Contains(s.Command, "{port}") {
			s.Command += " " + StandardFlags
		}
		servers[i] = s
	}
	return servers
}

// probe starts a server once to learn its version and what it can take part in.
func (c *Comparison) probe(ctx context.Context, s *Server) error {
	const memoryMiB = 64
	p, err := process.Launch{Command: s.Command, MemoryMiB: memoryMiB, CPUs: c.ServerCPUs, Timeout: DefaultTimeout}.Start(ctx)
	if err != nil {
		return err
	}
	defer p.Stop()
	target := Target{Addrs: []string{p.Addr}}
	text, err := target.dial(ctx, 0, protocol.Codec{})
	if err != nil {
		return fmt.Errorf("%s: %w", s.Name, p.Explain(err))
	}
	defer text.Close()
	stats, statsErr := text.Stats(ctx)
	pid, ours := stats["pid"], strconv.Itoa(p.PID())
	if pid != "" && pid != ours {
		return fmt.Errorf("%s: process %s answers, but the command is process %s, whose CPU and memory would be measured; "+
			"run the server in the foreground, or by exec from a script", s.Name, strconv.Quote(pid), ours)
	}
	add := store.Op{Kind: store.Add, Key: []byte("probe"), Value: []byte("1")}
	_, firstErr := text.Do(ctx, add)
	again, againErr := text.Do(ctx, add)
	if err := cmp.Or(statsErr, firstErr, againErr); err != nil {
		return fmt.Errorf("%s: %w", s.Name, p.Explain(err))
	}
	s.Version = strings.Trim(strconv.Quote(cmp.Or(stats["memcas_version"], stats["version"])), `"`)
	s.Recipes = again.Status == store.NotStored
	s.memcas = stats["memcas_version"] != ""

	target.Timeout = DefaultTimeout / 5 // a server that does not know binary waits for a line
	for syntax := range protocol.BinarySyntax + 1 {
		session, err := target.dial(ctx, 0, protocol.Codec{Syntax: syntax})
		if err != nil {
			return fmt.Errorf("%s: %w", s.Name, p.Explain(err))
		}
		r, err := session.Do(ctx, store.Op{Key: add.Key})
		if err == nil && r.Status == store.OK {
			s.Protocols = append(s.Protocols, syntax.String())
		}
		session.Close()
	}
	return ctx.Err()
}

func (c *Comparison) progress(format string, args ...any) {
	if c.Progress != nil {
		c.Progress(fmt.Sprintf(format, args...))
	}
}
