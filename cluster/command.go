package cluster

import (
	"fmt"
	"math"
	"time"

	"github.com/memcas/memcas/store"
)

// A command is one request to the replicated state: a kind, and then its fields.
type command []byte

// The kinds are written to disk, so new ones go at the end.
const (
	cmdRead      = iota // origin, value limit, and operations for which changes is false
	cmdWrite            // the same, with any operations
	cmdSync             // nothing; the reply is the entry's index
	cmdSetLimit         // the budget
	cmdConfigure        // settings
	cmdStage            // an offset, and the part of a backup that starts there
	cmdRestore          // 1 to replace present keys, else 0; restores what was staged
)

// readOnly reports whether the command is safe to send twice.
func (c command) readOnly() bool { return len(c) > 0 && (c[0] == cmdRead || c[0] == cmdSync) }

func numberCommand(kind byte, n uint64) command {
	e := encoder{kind}
	e.uint(n)
	return command(e)
}

// An outcome is the fate of a command.
type outcome uint8

const (
	applied outcome = iota // the body is the command's result
	again                  // not applied, and worth sending again
	refused                // not applied; the body says why
	unknown                // maybe applied, now or later; the body says why
)

type reply struct {
	outcome outcome
	body    []byte
}

func failure(o outcome, reason error) reply { return reply{o, []byte(reason.Error())} }

func (r reply) err() error {
	switch r.outcome {
	case applied:
		return nil
	case unknown:
		return fmt.Errorf("outcome unknown: %s", r.body)
	default:
		return fmt.Errorf("not applied: %s", r.body)
	}
}

// An entry is the data of one Raft log record. It carries all that applying
// would otherwise take from a clock.
type entry struct {
	proposer uint64        // the run of the process that waits for the replies
	term     uint64        // whose clock gave now; in any other term the entry is void
	now      time.Duration // on the replicated clock
	floor    uint64        // for new tokens
	commands [][]byte
}

func (en *entry) encode() []byte {
	e := encoder{formatVersion}
	e.uint(en.proposer)
	e.uint(en.term)
	e.duration(en.now)
	e.uint(en.floor)
	for _, c := range en.commands {
		e.bytes(c)
	}
	return e
}

func decodeEntry(data []byte) (entry, error) {
	d := decoder{rest: data}
	if err := checkVersion(byte(d.upTo(math.MaxUint8))); err != nil {
		return entry{}, err
	}
	en := entry{proposer: d.uint(), term: d.uint(), now: d.duration(), floor: d.uint(), commands: d.list()}
	return en, d.err
}

// changes reports whether op can alter an item. Every meta get may also win a stale
// one, but a win whose reply is lost is gone whoever sends the get again.
func changes(op *store.Op) bool {
	return op.Kind != store.Get || op.Mode&(store.SetTTL|store.Create) != 0 || op.Recache > 0
}

// creates reports whether op can change an empty store.
func creates(op store.Op) bool {
	return op.Kind == store.Set || op.Kind == store.Add || op.Mode&store.Create != 0
}

// opsCommand encodes as many of ops as make a command of moderate size, and says how many.
func opsCommand(origin uint64, ops []store.Op, valueLimit, maxValue int) (command, int) {
	e := append(make(encoder, 0, 128), cmdRead)
	e.uint(origin)
	e.uint(uint64(valueLimit))
	n := 0
	for ; n < len(ops) && len(e) < commandBytes; n++ {
		op := ops[n]
		if changes(&op) {
			e[0] = cmdWrite
		}
		// What is bound to be refused is kept out of the log.
		op.Key = op.Key[:min(len(op.Key), store.MaxKeyLen+1)]
		if len(op.Value) > maxValue && op.Kind >= store.Set && op.Kind <= store.Prepend {
			op.Value, op.Mode = nil, op.Mode|store.Oversize
		}
		e.op(&op)
	}
	return command(e), n
}

// operations returns those of a command, if it has any.
func operations(c command) []store.Op {
	d := decoder{rest: c}
	if kind, _, _ := d.uint(), d.uint(), d.uint(); kind != cmdRead && kind != cmdWrite {
		return nil
	}
	return d.ops(nil)
}

func (e *encoder) op(op *store.Op) {
	e.uint(uint64(op.Kind))
	e.uint(uint64(op.Mode))
	e.uint(uint64(op.Flags))
	e.bytes(op.Key)
	e.bytes(op.Value)
	e.duration(op.TTL)
	e.uint(op.Token)
	e.uint(op.Delta)
	e.uint(op.Initial)
	e.duration(op.CreateTTL)
	e.uint(op.NewToken)
	e.duration(op.Recache)
}

// ops appends the operations that fill the rest of the input.
func (d *decoder) ops(ops []store.Op) []store.Op {
	for d.more() {
		ops = append(ops, store.Op{
			Kind: store.Kind(d.upTo(uint64(store.Decr))), Mode: store.Mode(d.upTo(math.MaxUint16)),
			Flags: uint32(d.upTo(math.MaxUint32)), Key: d.bytes(), Value: d.bytes(), TTL: d.duration(),
			Token: d.uint(), Delta: d.uint(), Initial: d.uint(), CreateTTL: d.duration(),
			NewToken: d.uint(), Recache: d.duration(),
		})
	}
	return ops
}

func (e *encoder) result(r *store.Result) {
	e.uint(uint64(r.Status))
	e.uint(uint64(r.State))
	e.uint(uint64(r.Flags))
	e.uint(uint64(r.Size))
	e.uint(r.Token)
	e.uint(r.Number)
	e.bytes(r.Value)
	e.duration(r.TTL)
	e.duration(r.PriorTTL)
	e.duration(r.Idle)
}

func (d *decoder) result() store.Result {
	return store.Result{
		Status: store.Status(d.upTo(uint64(store.Unknown))), State: store.State(d.upTo(math.MaxUint8)),
		Flags: uint32(d.upTo(math.MaxUint32)), Size: int(d.upTo(math.MaxInt)), Token: d.uint(), Number: d.uint(),
		Value: d.bytes(), TTL: d.duration(), PriorTTL: d.duration(), Idle: d.duration(),
	}
}
