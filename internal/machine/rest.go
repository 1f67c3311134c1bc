package machine

import (
	"slices"

	"github.com/memcas/memcas/store"
)

// A Rest is the part of an entry that [Machine.ApplyQuickly] has left. The caller
// must apply it before it uses the machine for anything else.
type Rest struct {
	machine   *Machine
	proposals []Proposal
	outcomes  savedOutcomes
	err       error
}

func (m *Machine) newRest(proposals []Proposal, local Local) *Rest {
	r := &Rest{machine: m, proposals: slices.Clone(proposals), outcomes: savedOutcomes{}}
	for i := range r.proposals {
		p := &r.proposals[i]
		_, waiting := local.Waiting(p)
		if waiting {
			r.outcomes[p] = new(savedOutcome)
		}
	}
	return r
}

// Apply applies the proposals, and saves their outcomes for [Rest.Deliver]. It does
// not call the node, so it can run in a goroutine of its own.
func (r *Rest) Apply() {
	for i := 0; i < len(r.proposals) && r.err == nil; i++ {
		r.err = r.machine.applyProposal(&r.proposals[i], r.outcomes)
	}
}

// Deliver gives local the outcomes for which it still waits. Its error is that of [Machine.Apply].
func (r *Rest) Deliver(local Local) error {
	for i := range r.proposals {
		p := &r.proposals[i]
		saved := r.outcomes[p]
		caller, waiting := local.Waiting(p)
		if !waiting || saved == nil || !saved.done {
			continue
		}
		for _, result := range saved.batch.Results {
			caller.AppendResult(result)
		}
		local.Done(p, saved.refusal)
	}
	return r.err
}

type savedOutcome struct {
	done    bool
	batch   store.Batch
	refusal error
}

// savedOutcomes is a [Local] that keeps the outcomes of some proposals for later.
type savedOutcomes map[*Proposal]*savedOutcome

func (s savedOutcomes) Waiting(p *Proposal) (*store.Batch, bool) {
	saved := s[p]
	if saved == nil {
		return nil, false
	}
	return &saved.batch, true
}

func (s savedOutcomes) Done(p *Proposal, refusal error) {
	s[p].done, s[p].refusal = true, refusal
}
