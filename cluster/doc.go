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
// Inside, this package gives a disk, sockets and a clock to a Raft node that has
// none. A write goes from [Node.Submit] (submit.go) to the driver (driver.go),
// whose log writer saves it and completes it. Everything else runs beside that
// path: survey.go asks the peers how they are, and acts on their answers.
package cluster
