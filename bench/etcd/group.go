package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"time"

	"github.com/memcas/memcas/bench/internal/driver"
	"github.com/memcas/memcas/bench/internal/process"
	"github.com/memcas/memcas/internal/ports"
)

// timeout is how long a server may take to start, or stay silent.
const timeout = 20 * time.Second

// A system is a kind of server: memcas, Valkey or etcd.
type system interface {
	// command returns the command line of node i. Its first word is empty if the
	// user gave no program.
	command(g *group, i int) []string

	// open readies a new connection for requests.
	open(*driver.Conn) error

	version(context.Context, *driver.Conn) (string, error)
	keyValue() keyValueProtocol
}

// A group is the running nodes of one system.
type group struct {
	system
	dir          string
	reserved     *ports.Reservation
	addrs, peers []string // for clients, and for the other nodes
	nodes        []*process.Process
	control      *driver.Conn // to the first node, for preparing and checking
}

// hasProgram reports whether the user gave a program for s.
func hasProgram(s system) bool {
	return s.command(&group{addrs: []string{":"}, peers: []string{":"}}, 0)[0] != ""
}

// startGroup starts n nodes, and waits until each has confirmed a write.
func (c *config) startGroup(ctx context.Context, s system, n int) (*group, error) {
	parent, err := filepath.Abs(c.dir)
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(parent, "memcas-etcd-")
	if err != nil {
		return nil, err
	}
	reserved, err := ports.Reserve(2 * n)
	if err != nil {
		return nil, errors.Join(err, os.Remove(dir))
	}
	g := &group{system: s, dir: dir, reserved: reserved, addrs: reserved.Addrs[:n], peers: reserved.Addrs[n:]}
	if err := g.start(ctx, c.serverCPUs); err != nil {
		g.stop()
		return nil, err
	}
	return g, nil
}

func (g *group) start(ctx context.Context, cpus []int) error {
	for i := range g.addrs {
		if err := os.Mkdir(g.dataDir(i), 0o700); err != nil {
			return err
		}
		line := g.command(g, i)
		node, err := process.Start(exec.Command(line[0], line[1:]...), cpus, g.dataDir(i)+".log")
		if err != nil {
			return err
		}
		g.nodes = append(g.nodes, node)
	}
	for i, node := range g.nodes {
		if err := node.AwaitListening(ctx, g.addrs[i], timeout); err != nil {
			return err
		}
		if err := g.awaitWritable(ctx, i); err != nil {
			return g.explain(err)
		}
	}
	var err error
	g.control, err = g.dial(ctx, 0)
	return err
}

func (g *group) awaitWritable(ctx context.Context, node int) error {
	probe := newKeyValues(g.keyValue(), "pin:ready/", 1)
	deadline := time.Now().Add(timeout)
	for {
		conn, err := g.dial(ctx, node)
		if err == nil {
			err = probe.Prepare(ctx, conn)
			conn.Close()
		}
		if err == nil || ctx.Err() != nil || time.Now().After(deadline) {
			return err
		}
		driver.Sleep(ctx, 50*time.Millisecond)
	}
}

func (g *group) dataDir(node int) string { return filepath.Join(g.dir, strconv.Itoa(node)) }

// dial connects client i. The clients are spread evenly over the nodes.
func (g *group) dial(ctx context.Context, i int) (*driver.Conn, error) {
	conn, err := driver.Dial(ctx, g.addrs[i%len(g.addrs)], timeout)
	if err != nil {
		return nil, err
	}
	if err := g.open(conn); err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

// cpuTime returns the CPU time of all nodes together.
func (g *group) cpuTime() (total time.Duration) {
	for _, node := range g.nodes {
		total += node.CPUTime()
	}
	return total
}

// explain adds to err the end of the log of any node that has exited.
func (g *group) explain(err error) error {
	for _, node := range g.nodes {
		err = node.Explain(err)
	}
	return err
}

func (g *group) stop() {
	if g.control != nil {
		g.control.Close()
	}
	for _, node := range g.nodes {
		node.Kill()
	}
	g.reserved.Release()
	_ = os.RemoveAll(g.dir)
}

// logStats are figures from the statistics of memcas nodes.
type logStats struct {
	syncs   float64 // the mean over the nodes
	applied float64 // entries of the log, on the node that has applied most
	term    float64 // the highest
}

var errNotMemcas = errors.New("only memcas has these statistics")

func (g *group) logStats(ctx context.Context) (logStats, error) {
	var all logStats
	if _, ok := g.system.(memcas); !ok {
		return all, errNotMemcas
	}
	for i := range g.nodes {
		conn, err := g.dial(ctx, i)
		if err != nil {
			return all, err
		}
		stats, err := driver.Session{Conn: conn}.Stats(ctx)
		conn.Close()
		if err != nil {
			return all, err
		}
		syncs, syncsErr := strconv.ParseFloat(stats["cluster_syncs"], 64)
		applied, appliedErr := strconv.ParseFloat(stats["cluster_applied"], 64)
		term, termErr := strconv.ParseFloat(stats["cluster_term"], 64)
		if err := errors.Join(syncsErr, appliedErr, termErr); err != nil {
			return all, fmt.Errorf("reading cluster_syncs, cluster_applied and cluster_term: %w", err)
		}
		all.syncs += syncs / float64(len(g.nodes))
		all.applied = max(all.applied, applied)
		all.term = max(all.term, term)
	}
	return all, nil
}
