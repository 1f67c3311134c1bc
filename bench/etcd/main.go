// Etcd measures pinned keys and transactions beside etcd, Valkey and an earlier
// release of memcas. All servers run on loopback, sync to the same disk, and get
// their load from the same event loop. See docs/bench.md.
//
//	go build -o /tmp/memcas ./cmd/memcas && go run ./bench/etcd -memcas /tmp/memcas
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/memcas/memcas/bench"
	"github.com/memcas/memcas/bench/internal/process"
)

// A config holds the flags.
type config struct {
	memcas, released, valkey, etcd string // programs; an empty one takes no part
	memcasctl                      string
	memcasFlags, valkeyFlags       string

	rows, dir, jsonPath, attach string
	duration                    time.Duration
	rounds                      int
	keys, backlog, largeMiB     int
	pin                         bool

	serverCPUs []int
}

func parseFlags(args []string) *config {
	c := new(config)
	flags := flag.NewFlagSet("etcd", flag.ExitOnError)
	flags.StringVar(&c.memcas, "memcas", "memcas", "the memcas `program`")
	flags.StringVar(&c.memcasctl, "memcasctl", "memcasctl", "the memcasctl `program`, for the row backup")
	flags.StringVar(&c.released, "released", "", "the `program` of an earlier release of memcas")
	flags.StringVar(&c.valkey, "valkey", installed("valkey-server"), "the valkey-server `program`")
	flags.StringVar(&c.etcd, "etcd", installed("etcd"), "the etcd `program`")
	flags.StringVar(&c.memcasFlags, "memcas-flags", "", "more `flags` for memcas")
	flags.StringVar(&c.valkeyFlags, "valkey-flags", "", "more `flags` for Valkey")
	flags.StringVar(&c.rows, "rows", "", "a `regexp` that the whole name of a row must match (default: all but snapshot and backup)")
	flags.StringVar(&c.dir, "dir", ".", "a `folder` on the disk to measure; temporary data goes under it")
	flags.StringVar(&c.jsonPath, "json", "", "also write the results to this `file`")
	flags.StringVar(&c.attach, "attach", "", "a shell `command` to run during the last turn of memcas, with its process ids in $PIDS; SIGINT ends it")
	flags.DurationVar(&c.duration, "time", time.Second, "the length of one turn")
	flags.IntVar(&c.rounds, "rounds", 3, "the `number` of turns for each server, of which the median is shown")
	flags.IntVar(&c.keys, "keys", 10_000, "the `number` of keys to write and read")
	flags.IntVar(&c.backlog, "backlog", 1_000_000, "the `number` of waiting or delayed messages in the row queue-backlog")
	flags.IntVar(&c.largeMiB, "large", 2048, "the `MiB` of data in the rows snapshot and backup")
	flags.BoolVar(&c.pin, "pin", false, "run the load on the last processor, and the servers on the others")
	flags.Usage = func() {
		fmt.Fprintln(flags.Output(), "Flags:")
		flags.PrintDefaults()
		fmt.Fprintln(flags.Output(), "Rows:")
		for _, r := range c.allRows() {
			fmt.Fprintf(flags.Output(), "  %-16s%s\n", r.name, r.summary)
		}
	}
	_ = flags.Parse(args) // It exits on an error.
	return c
}

// installed returns the path of a program, or "" if there is none.
func installed(name string) string {
	path, _ := exec.LookPath(name)
	return path
}

func main() {
	log.SetFlags(0)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if _, err := parseFlags(os.Args[1:]).run(ctx); err != nil {
		log.Fatal(err)
	}
}

// run measures the chosen rows, and prints each when it is done. A server that
// fails has no figures in that row, and the rest goes on.
func (c *config) run(ctx context.Context) (*bench.Results, error) {
	rows, err := c.chosenRows()
	if err != nil {
		return nil, err
	}
	if err := c.chooseCPUs(); err != nil {
		return nil, err
	}
	results := &bench.Results{Processor: process.Processor(), Items: c.keys, KeyLen: keyLen, ValueSize: valueLen, Rounds: c.rounds}
	fmt.Println(results.Processor)
	var failures []error
	for _, r := range rows {
		if ctx.Err() != nil {
			break
		}
		measured, err := c.measure(ctx, r)
		failures = append(failures, err)
		addRow(results, r.name, measured)
		fmt.Print("\n", rowTable(results, r))
	}
	if c.jsonPath != "" {
		text, err := json.MarshalIndent(results, "", "  ")
		failures = append(failures, err, os.WriteFile(c.jsonPath, text, 0o666))
	}
	return results, errors.Join(append(failures, ctx.Err())...)
}

func (c *config) chosenRows() ([]row, error) {
	switch {
	case c.memcas == "":
		return nil, errors.New("-memcas: want a program")
	case c.rounds < 1 || c.duration <= 0:
		return nil, errors.New("-rounds and -time: want more than 0")
	case c.keys < maxInFlight:
		return nil, fmt.Errorf("-keys %d: want at least %d, one for each request in flight", c.keys, maxInFlight)
	case c.backlog < 0 || c.largeMiB < 1:
		return nil, errors.New("-backlog and -large: want more than 0")
	}
	pattern, err := regexp.Compile("^(" + c.rows + ")$")
	if err != nil {
		return nil, fmt.Errorf("-rows: %w", err)
	}
	rows := slices.DeleteFunc(c.allRows(), func(r row) bool {
		if c.rows == "" {
			return r.slow
		}
		return !pattern.MatchString(r.name)
	})
	if len(rows) == 0 {
		return nil, fmt.Errorf("-rows %q matches no row (see -help)", c.rows)
	}
	return rows, nil
}

func (c *config) chooseCPUs() error {
	cpus, err := process.AllowedCPUs()
	c.serverCPUs = cpus
	if err != nil || !c.pin {
		return err
	}
	last := len(cpus) - 1
	if last == 0 {
		return errors.New("-pin needs two processors")
	}
	c.serverCPUs = cpus[:last]
	return process.Confine(cpus[last:])
}

// startAttached starts the command of -attach, and returns what ends it.
func (c *config) startAttached(g *group) (stop func(), err error) {
	var pids []string
	for _, node := range g.nodes {
		pids = append(pids, fmt.Sprint(node.PID()))
	}
	cmd := exec.Command("/bin/sh", "-c", "exec "+c.attach)
	cmd.Env = append(os.Environ(), "PIDS="+strings.Join(pids, ","), "ADDRS="+strings.Join(g.addrs, ","))
	cmd.Stdout, cmd.Stderr = os.Stderr, os.Stderr
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	return func() {
		_ = cmd.Process.Signal(os.Interrupt) // It may have ended by itself.
		_ = cmd.Wait()                       // The signal is its exit status.
	}, nil
}
