package machine

import (
	"math"
	"time"

	"github.com/memcas/memcas/internal/codec"
)

// An Entry is the data of one Raft log record. It carries all that applying would
// otherwise take from a clock. An entry without proposals only moves the time.
type Entry struct {
	Term      uint64        // of the leader whose clock gave Now; in any other term the entry is void
	Now       time.Duration // on the replicated clock
	Floor     uint64        // new tokens are above it
	Proposals []Proposal
}

// A Proposal is a command and who asks for it. A node may send one again, for
// example to a new leader, and it is still applied only once.
type Proposal struct {
	// Node is the proposer, and the origin of the transactions that wait. Zero
	// stands for one that never sends a proposal twice.
	Node uint64
	// Run rises at each start of the node. Proposals of earlier runs are dropped.
	Run uint64
	// Seq counts the run's proposals from 1.
	Seq uint64
	// Confirmed says that the node waits for no proposal up to this Seq. Their
	// outcomes are forgotten, and those that have not been applied never will be.
	Confirmed uint64

	Command Command
}

// Append appends the encoded entry to dst.
func (en *Entry) Append(dst []byte) []byte {
	e := append(codec.Encoder(dst), codec.Format)
	e.Uint(en.Term)
	e.Duration(en.Now)
	e.Uint(en.Floor)
	for i := range en.Proposals {
		p := &en.Proposals[i]
		e.Uint(p.Node)
		e.Uint(p.Run)
		e.Uint(p.Seq)
		e.Uint(p.Confirmed)
		e.Bytes(p.Command)
	}
	return e
}

// Decode reads what Append wrote. It reuses the memory of Proposals, and their
// commands point into data.
func (en *Entry) Decode(data []byte) error {
	d := &codec.Decoder{Rest: data}
	if err := codec.CheckVersion(byte(d.UpTo(math.MaxUint8))); err != nil {
		return err
	}
	en.Term, en.Now, en.Floor = d.Uint(), d.Duration(), d.Uint()
	en.Proposals = en.Proposals[:0]
	for d.More() {
		en.Proposals = append(en.Proposals, Proposal{
			Node: d.Uint(), Run: d.Uint(), Seq: d.Uint(), Confirmed: d.Uint(), Command: d.Bytes(),
		})
	}
	return d.Err
}
