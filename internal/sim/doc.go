// Package sim is a deterministic simulation of a cluster. It has only tests.
//
// They run real Raft nodes and state machines in one goroutine, on a simulated
// clock, network and disks. The faults are lost, late and repeated messages,
// partitions, crashes that tear the write under way, paused processes, slow, stalled
// and failing disks, entries that take long to apply, clocks that drift or jump,
// snapshots, and changes of members.
//
// TestRandomFaults mixes them on 1, 3 and 5 nodes, and checks that:
//
//   - plain keys are linearizable, and each write applies at most once;
//   - every answer, receipts included, is the one that the plain model of transactions gives;
//   - all nodes apply the same entries, and end in the same state;
//   - tokens rise, and no lease is cut short;
//   - a write that was called "not applied" never applies;
//   - a node on which a call times out reports a problem;
//   - every member serves again once the faults have ended.
//
// One seed decides everything: the size of the cluster, what the clients do, and
// which faults strike when. So a failure replays exactly:
//
//	MEMCAS_SIM_SEEDS=1234 go test ./internal/sim -run TestRandomFaults -v
//
// With one seed, the test prints all that happens. With a range such as 1-100000,
// it runs those seeds in place of the usual 300. A seed takes about 3 ms.
//
// The other tests each set up one fault, and check how soon the cluster gets over it.
// The real files and sockets are not part of the simulation: see the tests of package cluster.
package sim
