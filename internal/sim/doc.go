// Package sim is a deterministic simulation of a cluster. It has only tests.
//
// They run real Raft nodes and state machines in one goroutine, on a simulated
// clock, network and disks. One seed decides everything: the size of the cluster,
// what the clients do, and which faults strike when. So a failure replays exactly:
//
//	MEMCAS_SIM_SEEDS=1234 go test ./internal/sim -run TestRandomFaults -v
//
// With one seed, the test prints all that happens. With a range such as 1-100000,
// it runs those seeds in place of the usual few hundred.
package sim
