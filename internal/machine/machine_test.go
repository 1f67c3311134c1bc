package machine

import (
	"bytes"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/memcas/memcas/internal/codec"
	"github.com/memcas/memcas/store"
)

var testSettings = Settings{PinBytes: 1 << 20, MaxValue: 1 << 10, PinPrefixes: []string{"lock/", "pin:"}}

// A rig is a machine, and a node that waits for every proposal.
type rig struct {
	*Machine
	t   testing.TB
	now time.Duration

	results store.Batch // of the last entry
	done    []uint64    // its proposals that were answered
	refusal error
}

func newRig(t testing.TB, s Settings) *rig {
	m, err := New(s)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = m.Close() })
	return &rig{Machine: m, t: t}
}

func (r *rig) Waiting(*Proposal) (*store.Batch, bool) { return &r.results, true }
func (r *rig) Done(p *Proposal, err error)            { r.done, r.refusal = append(r.done, p.Seq), err }

func (r *rig) try(proposals ...Proposal) error {
	r.results, r.done, r.refusal = store.Batch{}, nil, nil
	entry := Entry{Term: 1, Now: r.now, Proposals: proposals}
	return r.Apply(1, entry.Append(nil), r)
}

func (r *rig) apply(proposals ...Proposal) {
	r.t.Helper()
	if err := r.try(proposals...); err != nil {
		r.t.Fatal(err)
	}
}

// run applies a command, and returns its refusal.
func (r *rig) run(c Command) error {
	r.t.Helper()
	r.apply(Proposal{Command: c})
	return r.refusal
}

func (r *rig) do(op store.Op) store.Result {
	r.t.Helper()
	r.apply(Proposal{Command: commandOf(op)})
	return r.results.Results[0]
}

func (r *rig) get(key string) store.Result {
	return r.do(store.Op{Key: []byte(key), Mode: store.Details})
}

func commandOf(ops ...store.Op) Command {
	c, _ := AppendOps(nil, &store.Batch{Ops: ops}, testSettings.MaxValue)
	return c
}

var increment = store.Op{Kind: store.Incr, Mode: store.Create, Key: []byte("pin:n"), Delta: 1, Initial: 1}

func (r *rig) copyBySnapshot() *rig {
	r.t.Helper()
	snapshot := r.Snapshot()
	defer snapshot.Close()
	var file bytes.Buffer
	other := newRig(r.t, Settings{})
	if err := errors.Join(snapshot.Write(&file), other.Load(&file)); err != nil {
		r.t.Fatal(err)
	}
	return other
}

func TestAProposalAppliesOnce(t *testing.T) {
	r := newRig(t, testSettings)
	for _, step := range []struct {
		name                string
		run, seq, confirmed uint64
		answer              uint64 // zero for none
		counter             string
	}{
		{"the first", 5, 1, 0, 1, "1"},
		{"its copy", 5, 1, 0, 1, "1"},
		{"one that overtook another", 5, 3, 0, 2, "2"},
		{"the other", 5, 2, 1, 3, "3"},
		{"a copy of one that is confirmed", 5, 1, 0, 0, "3"},
		{"a copy of one that is not", 5, 3, 1, 2, "3"},
		{"one after some were given up", 5, 100, 99, 4, "4"},
		{"one that was given up", 5, 50, 3, 0, "4"},
		{"the first of a new run", 6, 1, 0, 5, "5"},
		{"one from the old run", 5, 101, 100, 0, "5"},
	} {
		r = r.copyBySnapshot()
		r.apply(Proposal{Node: 7, Run: step.run, Seq: step.seq, Confirmed: step.confirmed, Command: commandOf(increment)})
		var answer uint64
		if len(r.done) > 0 {
			answer = r.results.Results[0].Number
		}
		if counter := string(r.get("pin:n").Value); answer != step.answer || counter != step.counter {
			t.Fatalf("%s: the answer is %d and the counter %s, want %d and %s", step.name, answer, counter, step.answer, step.counter)
		}
	}
}

func TestASnapshotKeepsOutcomes(t *testing.T) {
	r := newRig(t, testSettings)
	r.apply(
		Proposal{Node: 7, Run: 1, Seq: 1, Command: commandOf(increment, store.Op{Key: []byte("pin:n")})},
		Proposal{Node: 7, Run: 1, Seq: 2, Command: SetLimit(1)},
	)
	follower := r.copyBySnapshot()
	follower.Redeliver(7, follower)
	if got := follower.results.Results; len(follower.done) != 2 || len(got) != 2 || string(got[1].Value) != "1" || got[0].Token != r.results.Results[0].Token {
		t.Errorf("proposals %v got %+v", follower.done, got)
	}
	if follower.refusal == nil || follower.refusal.Error() != r.refusal.Error() {
		t.Errorf("the refusal is %v, want %v", follower.refusal, r.refusal)
	}
}

func TestAnEntryIsVoidOutsideItsTerm(t *testing.T) {
	r := newRig(t, testSettings)
	entry := Entry{Term: 1, Now: time.Hour, Proposals: []Proposal{{Command: commandOf(increment)}}}
	if err := r.Apply(2, entry.Append(nil), r); err != nil || len(r.done) > 0 || r.Replica().Now() != 0 {
		t.Errorf("error %v, answers %v, time %v", err, r.done, r.Replica().Now())
	}
}

func TestTheMachineStopsAtWhatItDoesNotKnow(t *testing.T) {
	r := newRig(t, testSettings)
	for name, err := range map[string]error{
		"a command": r.try(Proposal{Command: Command{99}}),
		"a level":   r.try(Proposal{Command: RaiseLevel(Level + 1)}),
		"a format":  r.Apply(1, []byte{codec.Format + 1}, nil),
	} {
		if !errors.Is(err, codec.ErrNewerFormat) {
			t.Errorf("%s gave %v", name, err)
		}
	}
}

func TestSettings(t *testing.T) {
	r := newRig(t, testSettings)
	if got := r.do(store.Op{Kind: store.Set, Key: []byte("stock/a")}).Status; got != store.Unavailable {
		t.Errorf("a key with another prefix gave %v", got)
	}
	if got := r.do(store.Op{Kind: store.Set, Key: []byte("lock/a"), Value: make([]byte, 2<<10)}).Status; got != store.TooLarge {
		t.Errorf("a long value gave %v", got)
	}
	r.do(store.Op{Kind: store.Set, Key: []byte("lock/a")})
	fewer := Settings{PinBytes: 1 << 20, MaxValue: 1 << 10, PinPrefixes: []string{"pin:"}}
	if err := r.run(Configure(fewer)); !errors.Is(err, ErrSettings) {
		t.Errorf("dropping a prefix that has keys gave %v", err)
	}
	r.do(store.Op{Kind: store.Delete, Key: []byte("lock/a")})
	if err := r.run(Configure(fewer)); err != nil || !r.copyBySnapshot().Settings().Equal(fewer) {
		t.Errorf("dropping an unused prefix gave %v, and left %v", err, r.Settings())
	}
}

// FuzzApply checks that no entry makes the machine panic or damages its items.
func FuzzApply(f *testing.F) {
	for _, c := range []Command{commandOf(increment), Configure(testSettings), Stage(0, []byte(backupMagic)), Restore(true, 0), Disconnect(1)} {
		f.Add((&Entry{Term: 1, Proposals: []Proposal{{Node: 1, Run: 1, Seq: 1, Command: c}}}).Append(nil))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		r := newRig(t, testSettings)
		_ = r.Apply(1, data, nil) // most inputs are damaged
		if err := r.Replica().Check(); err != nil {
			t.Error(err)
		}
	})
}

func TestCommandHoldsFewHeavyOperations(t *testing.T) {
	for kind, want := range map[store.Kind]int{store.Txn: maxHeavyOps, store.Prepend: maxHeavyOps, store.Set: 1000} {
		b := store.Batch{Ops: slices.Repeat([]store.Op{{Kind: kind, Key: []byte("pin:a")}}, 1000)}
		_, count := AppendOps(nil, &b, store.DefaultMaxValue)
		if count != want {
			t.Errorf("it holds %d of kind %d", count, kind)
		}
	}
}
