package machine

import (
	"math"

	"github.com/memcas/memcas/internal/codec"
	"github.com/memcas/memcas/store"
)

// CommandBytes bounds the operations in one command, and the values in its
// results. Each may pass it by one value.
const CommandBytes = 256 << 10

// maxHeavyOps bounds the time that one command takes. A short transaction, or one byte
// that is added to a large value, can be a thousand times as much work as a get or a set.
const maxHeavyOps = 64

func isHeavy(kind store.Kind) bool {
	return kind == store.Txn || kind == store.Append || kind == store.Prepend
}

// A Command is one request to the machine: a kind, and then its fields.
type Command []byte

// The kinds are written to disk, so new ones go at the end.
const (
	cmdFormat1Read  = iota // origin, value limit, operations
	cmdFormat1Write        // the same
	cmdFormat1Noop         // nothing
	cmdSetLimit            // the budget
	cmdConfigure           // settings
	cmdStage               // an offset, and the part of a backup that starts there
	cmdRestore             // whether to replace present keys, and a checksum
	cmdOps                 // user, value limit, operations
	cmdRaiseLevel          // the level
	cmdDisconnect          // a node
)

func numberCommand(kind byte, n uint64) Command {
	e := codec.Encoder{kind}
	e.Uint(n)
	return Command(e)
}

// canTakeLong reports whether the command's work can grow with the size of the data.
func (c Command) canTakeLong() bool {
	return len(c) > 0 && (c[0] == cmdSetLimit || c[0] == cmdConfigure || c[0] == cmdStage || c[0] == cmdRestore)
}

// SetLimit changes the budget.
func SetLimit(bytes int64) Command { return numberCommand(cmdSetLimit, uint64(bytes)) }

// RaiseLevel raises the feature level. Propose it only when every member knows that level.
func RaiseLevel(level uint64) Command { return numberCommand(cmdRaiseLevel, level) }

// Disconnect says that the clients of a node's waiting transactions have gone.
func Disconnect(node uint64) Command { return numberCommand(cmdDisconnect, node) }

// Configure changes the settings, unless the data does not suit them.
func Configure(s Settings) Command {
	e := codec.Encoder{cmdConfigure}
	s.encode(&e)
	return Command(e)
}

// Stage adds the part of a backup that starts at offset. Offset zero drops what was
// staged before, and so does a change of leader.
func Stage(offset int64, part []byte) Command {
	e := codec.Encoder(numberCommand(cmdStage, uint64(offset)))
	e.Bytes(part)
	return Command(e)
}

// Restore puts the staged backup in place, all or nothing. It is refused with
// [ErrNotEmpty] if there are pinned keys and replace is false.
// It is also refused unless checksum is the CRC-32 of all that has been staged.
func Restore(replace bool, checksum uint32) Command {
	e := codec.Encoder{cmdRestore}
	e.Bool(replace)
	e.Uint(uint64(checksum))
	return Command(e)
}

// AppendOps appends to dst a command with the next operations of b that have no
// result. It takes as many as make a command of moderate size, and says how many.
// Values longer than maxValue would be refused, so they are left out of the log.
func AppendOps(dst []byte, b *store.Batch, maxValue int) (c Command, n int) {
	valueLimit := CommandBytes
	if b.ValueLimit > 0 {
		valueLimit = min(valueLimit, max(b.ValueLimit-len(b.Values), 1))
	}
	e := append(codec.Encoder(dst), cmdOps)
	e.Text(b.User)
	e.Uint(uint64(valueLimit))
	ops, heavy := b.Ops[len(b.Results):], 0
	for ; n < len(ops) && len(e)-len(dst) < CommandBytes && heavy < maxHeavyOps; n++ {
		encodeOp(&e, &ops[n], maxValue)
		if isHeavy(ops[n].Kind) {
			heavy++
		}
	}
	return Command(e), n
}

func encodeOp(e *codec.Encoder, op *store.Op, maxValue int) {
	mode, value := op.Mode, op.Value
	if len(value) > maxValue && op.Kind >= store.Set && op.Kind <= store.Prepend {
		mode, value = mode|store.Oversize, nil
	}
	e.Uint(uint64(op.Kind))
	e.Uint(uint64(mode))
	e.Uint(uint64(op.Flags))
	e.Bytes(op.Key[:min(len(op.Key), store.MaxKeyLen+1)])
	e.Bytes(value)
	e.Duration(op.TTL)
	e.Uint(op.Token)
	e.Uint(op.Delta)
	hasRareFields := op.Initial|op.NewToken|op.Request.Session|op.Request.Seq != 0 || op.CreateTTL|op.Recache != 0
	e.Bool(hasRareFields)
	if !hasRareFields {
		return
	}
	e.Uint(op.Initial)
	e.Duration(op.CreateTTL)
	e.Uint(op.NewToken)
	e.Duration(op.Recache)
	e.Uint(op.Request.Session)
	e.Uint(op.Request.Seq)
	e.Uint(op.Request.Until)
}

// decodeOps appends the operations that fill the rest of the input.
func decodeOps(d *codec.Decoder, ops []store.Op, format byte) []store.Op {
	for d.More() {
		ops = append(ops, store.Op{})
		op := &ops[len(ops)-1]
		op.Kind, op.Mode = store.Kind(d.UpTo(uint64(store.Detach))), store.Mode(d.UpTo(math.MaxUint16))
		op.Flags, op.Key, op.Value = uint32(d.UpTo(math.MaxUint32)), d.Bytes(), d.Bytes()
		op.TTL, op.Token, op.Delta = d.Duration(), d.Uint(), d.Uint()
		if format != format1 && !d.Bool() {
			continue
		}
		op.Initial, op.CreateTTL, op.NewToken, op.Recache = d.Uint(), d.Duration(), d.Uint(), d.Duration()
		if format != format1 {
			op.Request = store.RequestID{Session: d.Uint(), Seq: d.Uint(), Until: d.Uint()}
		}
	}
	return ops
}
