// Package cluster keeps pinned keys on disk, and on several machines, through Raft.
//
// A [Node] is the pinned side of a store:
//
//	node, err := cluster.Open(cluster.Config{Dir: "/var/lib/shop"})
//	st, err := store.New(store.Options{Pinned: node})
//
// With only a folder, the node is a group of one, which starts at the first
// pinned write. With [Config.Addr] and [Config.Peers] it forms a cluster. Either
// way a write is on a majority of disks before its reply, and every operation is
// linearizable. One that fails gives [store.Unavailable] if it never takes
// effect, and [store.Unknown] if it may.
//
// [Admin] shows and changes the members and takes and restores backups.
// [Recover] is the way back from one surviving node.
//
// Inside, [Node.Do] encodes operations as a command and queues it. One goroutine
// takes all that is queued and either commits it as one log entry (lead.go) or
// sends it to the leader (forward.go). Every node applies the entries to its
// [store.Replica] (machine.go), and the leader's results are the replies.
package cluster
