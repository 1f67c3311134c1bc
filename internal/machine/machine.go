// Package machine is the replicated state of pinned keys: a [store.Replica], the
// settings that all nodes share, and a record of which proposals have been applied.
//
// What a [Machine] does with an entry depends only on the entries before it, so
// every node and every replay decides alike. It uses no clock, disk or network.
package machine

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"sync/atomic"
	"time"

	"github.com/memcas/memcas/internal/codec"
	"github.com/memcas/memcas/store"
)

// Level is the highest feature level that this program knows. A release that adds
// a command, or changes what one does, raises it, and uses the new feature only
// after [RaiseLevel] has been applied. So old and new nodes can run together.
const Level = 2

// baseLevel is the level at which every machine starts.
const baseLevel = 2

// A Machine applies log entries. The caller must not run Apply, Redeliver, Run,
// Snapshot, Backup and the loads at the same time. The other methods are safe at any time.
type Machine struct {
	replica     *store.Replica
	settings    atomic.Pointer[Settings]
	level       atomic.Uint64
	stagedBytes atomic.Int64

	// refills rises before and after a backup of format 1 is put in place, which takes
	// several steps. So it is odd while the replica has only a part of the keys.
	refills atomic.Uint64

	proposers map[uint64]*proposer // by node
	staged    stagedBackup

	// Scratch memory.
	entry   Entry
	batch   store.Batch
	outcome codec.Encoder
}

// Local is the node on which a machine runs. It hears the outcomes of its own proposals.
type Local interface {
	// Waiting reports whether a caller on this node waits for p. For a command of
	// operations it also returns the caller's batch, to which the results are appended.
	Waiting(p *Proposal) (b *store.Batch, ok bool)
	// Done follows a Waiting that was true. If err is not nil, the command was
	// refused and changed nothing. A batch gets at least one result, but may get
	// fewer than the command has operations; the others did not run.
	Done(p *Proposal, err error)
}

// New returns an empty machine. With zero Settings it refuses all keys until a
// [Configure] is applied, or a snapshot is loaded.
func New(s Settings) (*Machine, error) {
	replica, err := store.NewReplica(cmp.Or(s.PinBytes, store.DefaultPinBytes), cmp.Or(s.MaxValue, store.DefaultMaxValue))
	if err != nil {
		return nil, err
	}
	m := &Machine{replica: replica, proposers: map[uint64]*proposer{}}
	m.level.Store(baseLevel)
	m.adopt(s)
	return m, nil
}

// Replica returns the items. The caller must change them only through the machine.
func (m *Machine) Replica() *store.Replica { return m.replica }

// Level returns the feature level that the members have agreed on.
func (m *Machine) Level() uint64 { return m.level.Load() }

// Close frees the machine's memory.
func (m *Machine) Close() error { return m.replica.Close() }

// Apply applies the data of a committed log entry, which Raft stored in the given
// term. local may be nil. The machine keeps no part of data.
//
// An error means that this machine cannot follow the log any further: the entry is
// from a newer program or damaged, or the system refused memory. Proposals that
// were not reported to local by then have an unknown outcome.
func (m *Machine) Apply(term uint64, data []byte, local Local) error {
	_, err := m.ApplyQuickly(term, data, local, nil)
	return err
}

// ApplyQuickly is like Apply, but may stop early and return the rest of the entry.
// It stops before a command that can take long, and as soon as timeIsUp reports true.
// The rest points into data. If timeIsUp is nil, it never stops early.
func (m *Machine) ApplyQuickly(term uint64, data []byte, local Local, timeIsUp func() bool) (*Rest, error) {
	if len(data) > 0 && data[0] == format1 {
		return nil, m.applyFormat1(term, data)
	}
	entry := &m.entry
	err := entry.Decode(data)
	defer clear(entry.Proposals) // they point into data
	if err != nil || entry.Term != term {
		return nil, err // an entry of another term has its time from a clock that no longer counts
	}
	m.beginEntry(entry)
	if len(m.staged.data) > 0 && entry.Now-m.staged.at > stageLifetime {
		m.dropStaged()
	}
	for left := entry.Proposals; ; left = left[1:] {
		if timeIsUp != nil && (len(left) > 0 && left[0].Command.canTakeLong() || timeIsUp()) {
			return m.newRest(left, local), m.replica.Err()
		}
		if len(left) == 0 {
			return nil, m.replica.Err()
		}
		err = m.applyProposal(&left[0], local)
		if err != nil {
			return nil, err
		}
	}
}

func (m *Machine) beginEntry(entry *Entry) {
	if m.staged.term != entry.Term {
		m.setStaged(stagedBackup{term: entry.Term})
	}
	m.replica.Apply(nil, entry.Now, entry.Floor)
}

func (m *Machine) applyProposal(p *Proposal, local Local) error {
	from, fresh := m.admit(p)
	if !fresh {
		from.redeliver(p, local)
		return nil
	}
	var caller *store.Batch
	waiting := false
	if local != nil {
		caller, waiting = local.Waiting(p)
	}
	defer m.resetBatch()
	refusal, fatal := m.execute(p, waiting)
	fatal = cmp.Or(fatal, m.replica.Err())
	if fatal != nil {
		return fatal
	}
	if from != nil {
		m.outcome = appendOutcome(m.outcome[:0], m.batch.Results, refusal)
		from.record(p.Seq, m.outcome)
	}
	if waiting {
		for i := range m.batch.Results {
			caller.AppendResult(m.batch.Results[i])
		}
		local.Done(p, refusal)
	}
	return nil
}

func (m *Machine) resetBatch() {
	clear(m.batch.Ops) // they point into the entry
	m.batch.Reset()
	if cap(m.batch.Values) > 2*CommandBytes {
		m.batch, m.outcome = store.Batch{}, nil
	}
}

// execute runs a command. Only the node that it came through counts it in its statistics.
func (m *Machine) execute(p *Proposal, counted bool) (refusal, fatal error) {
	d := &codec.Decoder{Rest: p.Command}
	switch kind := d.Uint(); kind {
	case cmdOps:
		m.batch.User, m.batch.Origin = d.Text(), p.Node
		m.operate(d, codec.Format, counted)
	case cmdRaiseLevel:
		level := d.Uint()
		if level > Level {
			return nil, errLevel(level)
		}
		m.level.Store(max(m.Level(), level))
	case cmdDisconnect:
		m.replica.Disconnect(d.Uint())
	default:
		return m.administer(kind, d)
	}
	return nil, d.Err
}

// administer runs the commands that format 1 has too.
func (m *Machine) administer(kind uint64, d *codec.Decoder) (refusal, fatal error) {
	var run func() error
	switch kind {
	case cmdSetLimit:
		limit := int64(d.UpTo(math.MaxInt64))
		run = func() error { return m.replica.SetLimit(limit) }
	case cmdConfigure:
		settings := decodeSettings(d)
		run = func() error { return m.configure(settings) }
	case cmdStage:
		offset, part := d.Uint(), d.Bytes()
		run = func() error { return m.stage(offset, part) }
	case cmdRestore:
		replace := d.Bool()
		run = func() error { return m.restore(replace) }
		if d.More() { // format 1 has no checksum
			checksum := uint32(d.UpTo(math.MaxUint32))
			run = func() error { return m.restoreChecked(replace, checksum) }
		}
	default:
		return nil, fmt.Errorf("%w: the log has a command of kind %d, which this program does not know", codec.ErrNewerFormat, kind)
	}
	if d.Err != nil {
		return nil, d.Err
	}
	err := run()
	if errors.Is(err, store.ErrClosed) { // a trial copy got no memory here, but may have on other nodes
		return nil, err
	}
	return err, nil
}

func errLevel(level uint64) error {
	return fmt.Errorf("%w: the cluster is at feature level %d, and this program knows %d; upgrade it", codec.ErrNewerFormat, level, Level)
}

var reasonNotPinned = []byte("this prefix is not pinned on every node")

// operate runs a command's operations, or those that come before its value limit.
func (m *Machine) operate(d *codec.Decoder, format byte, counted bool) {
	b := &m.batch
	valueLimit := int(d.UpTo(CommandBytes))
	ops := decodeOps(d, b.Ops[:0], format)
	b.Ops, b.Results = ops, b.Results[:0]
	if d.Err != nil {
		return
	}
	if !counted {
		for i := range ops {
			ops[i].Mode |= store.Uncounted
		}
	}
	b.ValueLimit = len(b.Values) + max(valueLimit, 1)
	m.eachPinnedRun(b, func() { m.replica.Apply(b, m.replica.Now(), 0) })
}

// eachPinnedRun calls run with b cut to each run of keys that the members have agreed
// to pin, until run leaves an operation without a result. It refuses the other keys.
func (m *Machine) eachPinnedRun(b *store.Batch, run func()) {
	ops, settings := b.Ops, m.settings.Load()
	for end := len(b.Results); end < len(ops); end++ {
		for end < len(ops) && settings.Pins(ops[end].Key) {
			end++
		}
		b.Ops = ops[:end]
		run()
		if len(b.Results) < end || end == len(ops) {
			break
		}
		b.Results = append(b.Results, store.Result{Status: store.Unavailable, Value: reasonNotPinned})
	}
	b.Ops = ops
}

// Read answers the operations at the start of b that need no log entry, as they are
// at the replicated time now. It changes nothing. See [store.Replica.Read].
//
// It answers nothing if it may have seen a restore half done.
func (m *Machine) Read(b *store.Batch, now time.Duration) {
	results, values, refills := len(b.Results), len(b.Values), m.refills.Load()
	if refills%2 == 1 {
		return
	}
	m.eachPinnedRun(b, func() { m.replica.Read(b, now) })
	if m.refills.Load() != refills {
		b.Results, b.Values, b.Unread = b.Results[:results], b.Values[:values], 0
	}
}

// TokenFloor returns the floor for new tokens that a wall clock gives. A clock that
// is decades ahead must not use up the tokens below 2^53.
func TokenFloor(now time.Time) uint64 { return min(store.TokenAt(now), 1<<53-1<<48) }

// tokenLeap is how far tokens jump when some that were given out may have been
// lost with the log that held them. It is worth almost five hours of the clock,
// so tokens keep rising even under a clock that is behind.
const tokenLeap = 1 << 36

// LeapTokens moves new tokens far above floor and above all earlier ones. It is for a
// machine that starts a new history, after writes of the old one may have been lost.
func (m *Machine) LeapTokens(floor uint64) {
	m.replica.Apply(nil, m.replica.Now(), max(m.replica.LastToken(), floor)+tokenLeap)
}
