package machine

import (
	"bytes"
	"cmp"
	"errors"
	"maps"
	"slices"

	"github.com/memcas/memcas/internal/codec"
	"github.com/memcas/memcas/store"
)

// A proposer is what the machine remembers of one node, in order to apply each of its
// proposals once. The outcomes are kept because the node may never apply the entry
// itself: a snapshot can take its place.
type proposer struct {
	run       uint64
	confirmed uint64
	outcomes  map[uint64][]byte // by Seq, for those above confirmed; the bytes never change
}

// admit reports whether p is new. It returns p's proposer, or nil if there is none to remember.
func (m *Machine) admit(p *Proposal) (from *proposer, fresh bool) {
	if p.Node == 0 {
		return nil, true
	}
	from = m.proposers[p.Node]
	if from != nil && p.Run < from.run {
		return nil, false
	}
	if from == nil || p.Run > from.run {
		m.replica.Disconnect(p.Node) // a restart has ended the connections of its clients
		from = &proposer{run: p.Run, outcomes: map[uint64][]byte{}}
		m.proposers[p.Node] = from
	}
	from.confirm(p.Confirmed)
	_, known := from.outcomes[p.Seq]
	return from, !known && p.Seq > from.confirmed
}

// confirm forgets the outcomes up to seq.
func (from *proposer) confirm(seq uint64) {
	if seq > from.confirmed+uint64(len(from.outcomes)) {
		maps.DeleteFunc(from.outcomes, func(other uint64, _ []byte) bool { return other <= seq })
		from.confirmed = seq
	}
	for from.confirmed < seq {
		from.confirmed++
		delete(from.outcomes, from.confirmed)
	}
}

func (from *proposer) record(seq uint64, outcome []byte) { from.outcomes[seq] = bytes.Clone(outcome) }

// redeliver gives local the recorded outcome of p, if it still waits for that.
func (from *proposer) redeliver(p *Proposal, local Local) {
	if from == nil || local == nil || from.outcomes[p.Seq] == nil {
		return
	}
	if b, waiting := local.Waiting(p); waiting {
		local.Done(p, readOutcome(from.outcomes[p.Seq], b))
	}
}

// Redeliver gives local the recorded outcomes of a node's proposals, in order. Call it
// after a Load, since the snapshot may hold proposals for which local still waits.
func (m *Machine) Redeliver(node uint64, local Local) {
	if from := m.proposers[node]; from != nil {
		for _, seq := range slices.Sorted(maps.Keys(from.outcomes)) {
			from.redeliver(&Proposal{Node: node, Run: from.run, Seq: seq}, local)
		}
	}
}

// Run returns the highest run of a node that has been seen in a proposal, or zero.
func (m *Machine) Run(node uint64) uint64 {
	if from := m.proposers[node]; from != nil {
		return from.run
	}
	return 0
}

// appendOutcome encodes the reason of a refusal, which is empty if there is none,
// and then the results.
func appendOutcome(e codec.Encoder, results []store.Result, refusal error) codec.Encoder {
	if refusal != nil {
		e.Text(refusal.Error())
		return e
	}
	e.Text("")
	for i := range results {
		e = results[i].Encode(e)
	}
	return e
}

// readOutcome appends an outcome's results to b, or returns its refusal.
func readOutcome(outcome []byte, b *store.Batch) error {
	d := &codec.Decoder{Rest: outcome}
	if reason := d.Text(); reason != "" {
		return errors.New(reason)
	}
	return cmp.Or(d.Err, b.AppendEncoded(d.Rest))
}

// encodeProposers writes them in order, so that equal machines give equal bytes.
func encodeProposers(e *codec.Encoder, proposers map[uint64]*proposer) {
	e.Uint(uint64(len(proposers)))
	for _, node := range slices.Sorted(maps.Keys(proposers)) {
		from := proposers[node]
		e.Uint(node)
		e.Uint(from.run)
		e.Uint(from.confirmed)
		e.Uint(uint64(len(from.outcomes)))
		for _, seq := range slices.Sorted(maps.Keys(from.outcomes)) {
			e.Uint(seq)
			e.Bytes(from.outcomes[seq])
		}
	}
}

func decodeProposers(d *codec.Decoder) map[uint64]*proposer {
	proposers := map[uint64]*proposer{}
	for range d.UpTo(uint64(len(d.Rest))) {
		node := d.Uint()
		from := &proposer{run: d.Uint(), confirmed: d.Uint(), outcomes: map[uint64][]byte{}}
		for range d.UpTo(uint64(len(d.Rest))) {
			from.record(d.Uint(), d.Bytes())
		}
		proposers[node] = from
	}
	return proposers
}

// cloneProposers shares the outcomes' bytes, so it is quick however large they are.
func cloneProposers(proposers map[uint64]*proposer) map[uint64]*proposer {
	clones := make(map[uint64]*proposer, len(proposers))
	for node, from := range proposers {
		clones[node] = &proposer{from.run, from.confirmed, maps.Clone(from.outcomes)}
	}
	return clones
}
