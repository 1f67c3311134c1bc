package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"regexp"
	"strings"

	"github.com/spf13/pflag"

	"github.com/memcas/memcas/bench"
)

// A command is one subcommand.
type command struct {
	name, usage, summary, details string
	examples                      []string
	min, max                      int    // the number of arguments
	chart                         string // what its chart shows, if it has one

	// setup declares the command's flags, and returns what runs once they are parsed.
	setup func(*pflag.FlagSet, *output) action
}

type action func(ctx context.Context, args []string) error

// commands starts with the default.
var commands = []command{
	{
		name: "run", usage: "[run] [flags]", chart: "throughput over time", setup: setUpRun,
		summary: "Put load on a memcached-protocol server and check its replies",
		examples: []string{
			"--server 127.0.0.1:11211",
			"--pipeline 32 --zipf 0.99 --value-size 100-2000 --protocol meta",
			"--rate 20000 --duration 30s --json",
			"--workload cas --keys 1",
			"--workload lock --conns 16",
			"--workload purchase --conns 32 --pipeline 32",
		},
	},
	{
		name: "sweep", usage: "sweep [flags]", chart: "latency against load", setup: setUpSweep,
		summary:  "Measure latency at rates that rise to the top rate, or to --rate",
		examples: []string{"sweep --chart latency.svg", "sweep --rate 50000 --steps 5"},
	},
	{
		name: "replay", usage: "replay [flags] TRACE", min: 1, max: 1, setup: setUpReplay,
		summary:  "Play a trace as a look-aside cache and count the misses",
		details:  "TRACE has a key and perhaps a size on each line. For standard input, give -.",
		examples: []string{"replay --value-size 1000 requests.txt"},
	},
	{
		name: "compare", usage: "compare [flags] 'SERVER COMMAND'...", min: 1, max: math.MaxInt, chart: "the first server's leads", setup: setUpCompare,
		summary: "Start servers on loopback and have them take turns at suites of trials",
		details: "A command without {port} is followed by memcached's flags:\n  " + bench.StandardFlags +
			"\n{dir} is a temporary folder, and 'NAME: ' before a command names it.",
		examples: []string{
			"compare memcas memcached",
			"compare --suite batch,latency --items 10000 'new: ./memcas' 'old: memcas'",
			"compare --suite all --chart leads.svg 'memcas --pin-memory {mb}' memcached",
		},
	},
	{
		name: "report", usage: "report [flags] RESULTS.json...", min: 1, max: math.MaxInt, chart: "the headline of all the results", setup: setUpReport,
		summary:  "Print saved comparisons again, and draw one chart from them",
		details:  "RESULTS.json is what compare --json printed, or what bench/etcd -json wrote.",
		examples: []string{"report --markdown --chart headline.svg cache.json pinned.json"},
	},
}

func setUpRun(flags *pflag.FlagSet, out *output) action {
	l := bench.DefaultLoad()
	target := addTargetFlags(flags)
	addLoadFlags(flags, &l)
	addKeyFlags(flags, &l, out)
	return func(ctx context.Context, _ []string) error {
		t, err := target()
		if err != nil {
			return err
		}
		report, err := bench.Run(ctx, t, l)
		if report == nil {
			return err
		}
		return errors.Join(err, out.printWithChart(report))
	}
}

func setUpSweep(flags *pflag.FlagSet, out *output) action {
	l := bench.DefaultLoad()
	l.Warmup, l.Duration = l.Warmup/2, l.Duration/5
	target := addTargetFlags(flags)
	steps := flags.Int("steps", 10, "how many rates to try")
	addLoadFlags(flags, &l)
	addKeyFlags(flags, &l, out)
	return func(ctx context.Context, _ []string) error {
		t, err := target()
		if err != nil {
			return err
		}
		curve, err := bench.Sweep(ctx, t, l, *steps)
		if len(curve) == 0 {
			return err
		}
		return errors.Join(err, out.printWithChart(curve))
	}
}

func setUpReplay(flags *pflag.FlagSet, out *output) action {
	l := bench.DefaultLoad()
	target := addTargetFlags(flags)
	addKeyFlags(flags, &l, out)
	return func(ctx context.Context, args []string) error {
		t, err := target()
		if err != nil {
			return err
		}
		trace, err := readFile(args[0], bench.ReadTrace)
		if err != nil {
			return err
		}
		misses, err := bench.Replay(ctx, t, l, trace)
		if err != nil {
			return err
		}
		return out.print(misses)
	}
}

func setUpCompare(flags *pflag.FlagSet, out *output) action {
	c := bench.DefaultComparison()
	c.Progress = out.progress
	flags.StringSliceVar(&c.Suites, "suite", c.Suites, "`NAMES` of suites: "+strings.Join(bench.Suites(), ", "))
	flags.Func("only", "run only the trials whose names match this `REGEXP`", func(s string) (err error) {
		c.Only, err = regexp.Compile(s)
		return err
	})
	flags.IntVar(&c.Rounds, "rounds", c.Rounds, "turns that each server gets at a trial")
	flags.DurationVar(&c.Duration, "duration", c.Duration, "length of a turn")
	flags.Uint64Var(&c.Seed, "seed", c.Seed, "seed for the order of keys and commands")
	flags.IntVar(&c.Items, "items", c.Items, "items held in the trials of small values")
	flags.IntVar(&c.KeyLen, "key-length", c.KeyLen, "bytes in a key")
	flags.IntVar(&c.ValueSize, "value-size", c.ValueSize, "bytes in a small value")
	flags.IntVar(&c.MemoryMiB, "memory", c.MemoryMiB, "`MiB` for the memory trials; trials of a full cache get half")
	flags.Func("trace", "`FILE` for the trace suite, as for replay", func(path string) (err error) {
		c.Trace, err = readFile(path, bench.ReadTrace)
		return err
	})
	flags.IntVar(&c.TraceValueSize, "trace-value-size", c.TraceValueSize, "bytes in a value for which the trace gives no size")
	flags.IntSliceVar(&c.ServerCPUs, "server-cpus", nil, "`LIST` of processors for the servers (default: the first)")
	flags.IntSliceVar(&c.LoadCPUs, "load-cpus", nil, "`LIST` of processors for the load (default: the last)")
	return func(ctx context.Context, args []string) error {
		c.Commands = args
		if len(args) < 2 && out.chart != "" {
			return errors.New("--chart shows leads, and so needs two servers")
		}
		results, err := bench.Compare(ctx, c)
		if results == nil {
			return err
		}
		return errors.Join(err, out.printWithChart(results))
	}
}

// savedResults is the outcome of the report command.
type savedResults []*bench.Results

func (s savedResults) Chart(w io.Writer) error { return bench.Headline(w, s...) }

func (s savedResults) Tables() (tables []bench.Table) {
	for _, results := range s {
		tables = append(tables, results.Tables()...)
	}
	return tables
}

func setUpReport(_ *pflag.FlagSet, out *output) action {
	return func(_ context.Context, paths []string) error {
		var saved savedResults
		for _, path := range paths {
			results, err := readFile(path, bench.ReadResults)
			if err != nil {
				return err
			}
			saved = append(saved, results)
		}
		return out.printWithChart(saved)
	}
}

// readFile reads a file, or for "-" standard input.
func readFile[T any](path string, read func(io.Reader) (*T, error)) (_ *T, err error) {
	file := os.Stdin
	if path != "-" {
		file, err = os.Open(path)
		if err != nil {
			return nil, err
		}
		defer file.Close()
	}
	content, err := read(file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file.Name(), err)
	}
	return content, nil
}
