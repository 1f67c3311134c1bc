package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/memcas/memcas/bench/internal/driver"
	"github.com/memcas/memcas/bench/internal/txnload"
)

// A workload is the data of one server in one row, and the scripts that work on it.
type workload interface {
	Prepare(context.Context, *driver.Conn) error

	// Script returns the script of client i. A connection that is 32 deep has 32 clients.
	Script(i int) driver.Script

	// Verify compares what the server holds with what it confirmed.
	Verify(context.Context, *driver.Conn) error
}

// A row is one kind of work, and the servers that take turns at it.
type row struct {
	name, summary       string
	nodes, conns, depth int
	entries             []entry // the first is memcas

	// turn measures one server. It is nil for a timed run of the workload's scripts.
	turn func(context.Context, *participant) ([]figure, error)

	fresh bool // each turn gets new servers and half the time, because the work fills their memory
	slow  bool // it has one turn, and runs only if -rows names it
}

// An entry is one line of a row.
type entry struct {
	name     string
	system   system
	workload func() workload

	// multiplex puts all clients of a node on one connection, as etcd's library does.
	multiplex bool
}

// maxInFlight is the most requests that any row has under way.
const maxInFlight = 32 * 32

const (
	memcasName   = "memcas"
	releasedName = "memcas, released"
	valkeyName   = "Valkey"
	etcdName     = "etcd"
	etcdMuxName  = "etcd, multiplexed"
)

func (c *config) allRows() []row {
	ours := memcas{program: c.memcas, flags: strings.Fields(c.memcasFlags)}
	released := memcas{program: c.released}
	valkey := valkey{program: c.valkey, flags: strings.Fields(c.valkeyFlags)}
	etcd := etcd{program: c.etcd}

	var rows []row
	writes := func(name string, s system, clients int) entry {
		return entry{name: name, system: s, workload: func() workload {
			return writers{newKeyValues(s.keyValue(), "pin:", c.keys), clients}
		}}
	}
	reads := func(name string, s system, prefix string) entry {
		return entry{name: name, system: s, workload: func() workload {
			return readers{newKeyValues(s.keyValue(), prefix, c.keys)}
		}}
	}
	readsAndWrites := func(name string, s system) entry {
		return entry{name: name, system: s, workload: func() workload {
			return mixed{
				cached: readers{newKeyValues(s.keyValue(), "key:", c.keys)},
				pinned: writers{newKeyValues(s.keyValue(), "pin:", c.keys), 64},
			}
		}}
	}
	multiplexed := func(e entry) entry {
		e.name, e.multiplex = etcdMuxName, true
		return e
	}

	for _, shape := range []struct {
		name         string
		conns, depth int
	}{{"1", 1, 1}, {"8", 8, 1}, {"64", 64, 1}, {"32x32", 32, 32}} {
		clients := shape.conns * shape.depth
		rows = append(rows, row{
			name: "write-" + shape.name, summary: "one node, writes, " + describe(shape.conns, shape.depth),
			nodes: 1, conns: shape.conns, depth: shape.depth,
			entries: []entry{writes(memcasName, ours, clients), writes(valkeyName, valkey, clients), writes(releasedName, released, clients)},
		})
	}
	oneNodeReads := []entry{
		reads(memcasName, ours, "pin:"), reads(valkeyName, valkey, "pin:"),
		reads("memcas, cache keys", ours, "key:"), reads(releasedName, released, "pin:"),
	}
	locks := []entry{
		{name: memcasName, system: ours, workload: newMemcasLock},
		{name: releasedName, system: released, workload: newMemcasLock},
		{name: etcdName, system: etcd, workload: newEtcdLock},
	}
	purchases := []entry{
		{name: memcasName, system: ours, workload: func() workload { return txnload.NewPurchase("pin:") }},
		{name: valkeyName, system: valkey, workload: func() workload { return new(luaPurchase) }},
	}
	queue := func(name string, s system, waiting, delayed int) entry {
		return entry{name: name, system: s, workload: func() workload {
			q := txnload.NewQueue("pin:")
			q.Waiting, q.Delayed = waiting, delayed
			return q
		}}
	}
	stream := func(name string, waiting int) entry {
		return entry{name: name, system: valkey, workload: func() workload { return &stream{waiting: waiting} }}
	}
	const bytesPerMessage = 256 // with room to spare
	roomy := ours.withBudget(64 + c.backlog*bytesPerMessage>>20)
	large := []entry{
		{name: memcasName, system: ours.withBudget(c.largeMiB*3/2 + 64)},
		{name: releasedName, system: released.withBudget(c.largeMiB*3/2 + 64)},
	}

	return append(rows, []row{
		{name: "read-64", summary: "one node, reads, " + describe(64, 1), nodes: 1, conns: 64, depth: 1, entries: oneNodeReads},
		{name: "read-32x32", summary: "one node, reads, " + describe(32, 32), nodes: 1, conns: 32, depth: 32, entries: oneNodeReads},
		{name: "mixed-64", summary: "one node, cache reads and pinned writes in turn, " + describe(64, 1), nodes: 1, conns: 64, depth: 1, entries: []entry{
			readsAndWrites(memcasName, ours), readsAndWrites(valkeyName, valkey), readsAndWrites(releasedName, released),
		}},
		{name: "cluster-write", summary: "three nodes, writes, 64 clients", nodes: 3, conns: 64, depth: 1, entries: []entry{
			writes(memcasName, ours, 64), writes(etcdName, etcd, 64), multiplexed(writes(etcdName, etcd, 64)), writes(releasedName, released, 64),
		}},
		{name: "cluster-read", summary: "three nodes, linearizable reads, 64 clients", nodes: 3, conns: 64, depth: 1, entries: []entry{
			reads(memcasName, ours, "pin:"), reads(etcdName, etcd, "pin:"), multiplexed(reads(etcdName, etcd, "pin:")), reads(releasedName, released, "pin:"),
		}},
		{name: "cluster-counter", summary: "three nodes, updates of one counter, 64 clients", nodes: 3, conns: 64, depth: 1, entries: []entry{
			{name: memcasName, system: ours, workload: func() workload { return new(memcasCounter) }},
			{name: etcdName, system: etcd, workload: func() workload { return new(etcdCounter) }},
		}},
		{name: "lock", summary: "one node, hand-overs of one lock, 16 clients", nodes: 1, conns: lockers, depth: 1, entries: locks},
		{name: "cluster-lock", summary: "three nodes, hand-overs of one lock, 16 clients", nodes: 3, conns: lockers, depth: 1, entries: locks},
		{name: "lock-commits", summary: "three nodes, commits from a release to the next grant", nodes: 3, entries: locks[:2], turn: countLockCommits},
		{name: "purchase-64", summary: "one node, purchases, " + describe(64, 1), nodes: 1, conns: 64, depth: 1, entries: purchases, fresh: true},
		{name: "purchase-32x32", summary: "one node, purchases, " + describe(32, 32), nodes: 1, conns: 32, depth: 32, entries: purchases, fresh: true},
		{name: "queue", summary: "one node, put, take and acknowledge, 16 producers and 16 workers", nodes: 1, conns: 32, depth: 1, entries: []entry{
			queue(memcasName, ours, 0, 0), stream(valkeyName, 0),
		}},
		{name: "queue-backlog", summary: "the same, with many messages waiting or delayed", nodes: 1, conns: 32, depth: 1, entries: []entry{
			queue(memcasName, roomy, 0, 0), queue("memcas, waiting", roomy, c.backlog, 0), queue("memcas, delayed", roomy, 0, c.backlog),
			stream("Valkey, waiting", c.backlog),
		}},
		{name: "snapshot", summary: "three nodes, the longest write during snapshots of much data", nodes: 3, entries: large, turn: c.duringSnapshots, slow: true, fresh: true},
		{name: "backup", summary: "three nodes, the longest write during a backup of much data", nodes: 3, entries: large[:1], turn: c.duringBackup, slow: true, fresh: true},
	}...)
}

func describe(conns, depth int) string {
	switch {
	case conns == 1:
		return "one connection"
	case depth == 1:
		return fmt.Sprintf("%d connections", conns)
	}
	return fmt.Sprintf("%d connections, %d deep", conns, depth)
}
