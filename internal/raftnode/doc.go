// Package raftnode is one member of a Raft group, without its disk, its sockets
// and its clock. It drives the RawNode of go.etcd.io/raft and a state machine, and
// holds every rule on which the safety of pinned keys depends. So a test can run
// a whole cluster in one goroutine: see internal/sim.
//
// The caller, which this package calls the host, makes one call at a time and
// passes the time of a monotonic clock. After any call, or any run of calls, it
// calls [Node.Poll] and does what the [Output] says:
//
//	Submit         a client's request  ─┐           ┌─ Done       answer these requests
//	Receive        a peer's message    ─┤           ├─ Messages   send these
//	Tick           time has passed     ─┼─▶ Poll ─▶─┼─ WantWrite  call BeginWrite, save, call EndWrite
//	EndWrite       the log is synced   ─┤           ├─ Transfers  send these snapshots, call EndTransfer
//	EndTransfer    a snapshot is sent  ─┤           └─ NextTick   call Tick then
//	EndJob         a [Job] has run     ─┘
//
// A write takes this path. Submit queues it. On a follower, Poll forwards it to
// the leader. The leader's BeginWrite puts all that wait into one entry, which
// goes to the followers while the leader syncs it. When the entry is committed,
// each node applies it, and the node that was asked answers. That node sends a
// write again if the leader changes or is silent, and the state machine drops the copies.
//
// A read asks the leader for its commit index, waits until this node has applied
// that much, and is answered here. All reads that wait share one such round.
package raftnode
