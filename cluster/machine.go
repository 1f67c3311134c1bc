package cluster

import (
	"errors"
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"github.com/memcas/memcas/store"
)

// Bounds on the memory of one step. Each may be passed by one value.
const (
	commandBytes = 256 << 10 // operations in a command, and values in its reply
	entryBytes   = 1 << 20   // commands in an entry
	replyBytes   = 4 << 20   // values in an entry's replies; part of the format
)

var errPrefix = errors.New("this prefix is not pinned on every node")

// A machine is the replicated state. What it does with an entry depends only on
// the entries before it, so every node, and every replay, decides alike.
type machine struct {
	replica *store.Replica
	dir     string // for temporary files
	run     uint64 // tells this process's commands from others', and from replayed ones

	agreed atomic.Pointer[Settings]
	index  atomic.Uint64 // of the last entry applied
	growth growth

	mu         sync.Mutex // guards changes of the replica, and all below
	staged     []byte     // the start of a backup that is being restored
	stagedTerm uint64
	batch      store.Batch
}

func newMachine(s Settings, dir string) (*machine, error) {
	replica, err := store.NewReplica(s.PinBytes, s.MaxValue)
	if err != nil {
		return nil, err
	}
	m := &machine{replica: replica, dir: dir, run: rand.Uint64()}
	m.agreed.Store(new(Settings))
	m.growth.due = make(chan struct{}, 1)
	return m, nil
}

// Apply implements [raft.FSM]. It returns a []reply, or nil for a void entry.
func (m *machine) Apply(log *raft.Log) any {
	m.mu.Lock()
	defer m.mu.Unlock()
	if log.Index <= m.index.Load() {
		return nil // replayed already, when the folder was checked
	}
	defer m.index.Store(log.Index)
	defer func() { m.growth.add(len(log.Data), m.replica.Stats().Bytes) }()
	en, err := decodeEntry(log.Data)
	if err != nil || en.term != log.Term {
		return nil // the log store takes no entry that cannot be decoded
	}
	if m.stagedTerm != en.term {
		m.staged, m.stagedTerm = nil, en.term
	}
	return m.step(&en, log.Index)
}

// read runs an entry of read-only commands without logging it. It returns nil
// if an item is due to expire or to be won, since a restart must not undo what was seen.
func (m *machine) read(en *entry) []reply {
	m.mu.Lock()
	defer m.mu.Unlock()
	if deadline, ok := m.replica.NextDeadline(); ok && deadline <= en.now {
		return nil
	}
	for _, c := range en.commands {
		for _, op := range operations(c) {
			if op.Mode&store.Revalidate != 0 && m.peek(op.Key).State&(store.Stale|store.Taken) == store.Stale {
				return nil
			}
		}
	}
	return m.step(en, m.index.Load())
}

// peek looks at an item and leaves no trace.
func (m *machine) peek(key []byte) store.Result {
	b := store.Batch{Ops: []store.Op{{Key: key, Mode: store.Peek | store.NoValue | store.Details | store.Uncounted}}}
	m.replica.Apply(&b, 0, 0)
	return b.Results[0]
}

func (m *machine) step(en *entry, index uint64) []reply {
	m.batch.Reset()
	m.replica.Apply(nil, en.now, en.floor)
	replies := make([]reply, len(en.commands))
	for i, c := range en.commands {
		if len(m.batch.Values) >= replyBytes {
			replies[i].outcome = again
			continue
		}
		body, err := m.execute(c, en, index)
		if replies[i].body = body; err != nil {
			replies[i] = failure(refused, err)
		}
	}
	if cap(m.batch.Values) > commandBytes {
		m.batch = store.Batch{}
	}
	return replies
}

func (m *machine) execute(c []byte, en *entry, index uint64) ([]byte, error) {
	d := &decoder{rest: c}
	var do func() error
	switch d.uint() {
	case cmdRead, cmdWrite:
		return m.operate(d, en)
	case cmdSync:
		var e encoder
		e.uint(index)
		return e, nil
	case cmdSetLimit:
		limit := int64(d.upTo(math.MaxInt64))
		do = func() error { return m.replica.SetLimit(limit) }
	case cmdConfigure:
		s := d.settings()
		do = func() error { return m.configure(s) }
	case cmdStage:
		offset, part := d.uint(), d.bytes()
		do = func() error { return m.stage(offset, part) }
	case cmdRestore:
		replace := d.upTo(1) == 1
		do = func() error { return m.restoreStaged(replace, en) }
	default:
		d.fail()
	}
	if d.err != nil {
		return nil, d.err
	}
	return nil, do()
}

// operate runs a command's operations, or those before its value limit.
func (m *machine) operate(d *decoder, en *entry) ([]byte, error) {
	b := &m.batch
	origin, valueLimit := d.uint(), int(d.upTo(commandBytes))
	ops := d.ops(b.Ops[:0])
	defer clear(ops) // they point into the entry
	if d.err != nil {
		return nil, d.err
	}
	if origin != m.run {
		for i := range ops {
			ops[i].Mode |= store.Uncounted
		}
	}
	b.Results, b.ValueLimit = b.Results[:0], len(b.Values)+max(valueLimit, 1)
	settings := m.settings()
	for end := 0; end < len(ops); end++ {
		for end < len(ops) && settings.pins(ops[end].Key) {
			end++
		}
		b.Ops = ops[:end]
		m.replica.Apply(b, en.now, en.floor)
		if len(b.Results) < end || end == len(ops) {
			break
		}
		b.Results = append(b.Results, store.Result{Status: store.Unavailable, Value: []byte(errPrefix.Error())})
	}
	if en.proposer != m.run {
		return nil, nil // nobody here waits for it
	}
	e := make(encoder, 0, 32*len(b.Results))
	for i := range b.Results {
		e.result(&b.Results[i])
	}
	return e, nil
}

// futile reports whether c is a waiter's retry, which is an uncounted Add, of a key that is present.
func (m *machine) futile(c command) bool {
	const largest = 1 << 10 // a lock's command is short, and a long one is not worth decoding twice
	if len(c) > largest {
		return false
	}
	ops := operations(c)
	return len(ops) == 1 && ops[0].Kind == store.Add && ops[0].Mode&store.Uncounted != 0 && m.peek(ops[0].Key).Status == store.OK
}

// tokenFloor is the floor that a wall clock gives. A clock that is decades ahead
// must not use up the tokens below 2^53.
func tokenFloor(now time.Time) uint64 { return min(store.TokenAt(now), 1<<53-1<<48) }

// tokenLeap is how far tokens jump when some that were given out may have been
// lost with the log that held them. It is worth almost five hours of the clock,
// so that they keep rising even under one that is behind.
const tokenLeap = 1 << 36
