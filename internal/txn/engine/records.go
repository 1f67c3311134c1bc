package engine

import (
	"encoding/binary"
	"math"
	"time"

	"github.com/memcas/memcas/internal/codec"
)

// The first byte of a record's key says what it is. Numbers are varints unless a
// size is given.
//
//	         key                    value
//	object   'o', serial            kind, key, holder, token, deadline, amount, used, countedAt, source's serial
//	message  'm', queue serial, id  due (8), time of the put (8), value
//	delivery 'd', queue serial, id  due (8), deliveries (4)
//	receipt  'r', hash (11)         fingerprint of the form (4), receipt unless deleted
//	session  's', id or hash (11)   Seq (8), kind of answer (1), answer
//
// A delivery record overrides its message's due time. With it, a take or a defer
// does not write the message's value again.
//
// Only receipts and sessions have a deadline in the table. A record with a receipt also
// uses its token: the receipt's own tokens are stored as their distances from that.
const (
	objectRecord   = 'o'
	messageRecord  = 'm'
	deliveryRecord = 'd'
	receiptRecord  = 'r'
	sessionRecord  = 's'

	putTimeOffset   = 8
	messageHeadSize = 16
	deliverySize    = 12
)

// noToken is the token of a record that has no use for one. A table does not take zero.
const noToken = 1

var le = binary.LittleEndian

func readTime(b []byte) time.Duration             { return time.Duration(le.Uint64(b)) }
func appendTime(b []byte, t time.Duration) []byte { return le.AppendUint64(b, uint64(t)) }

// putRecord writes a record whose value was built in e.scratch.value.
func (e *Engine) putRecord(key, value []byte, h Head) {
	e.records.Put(key, value, h)
	if cap(value) <= keptBuffer {
		e.scratch.value = value[:0]
	}
}

// objectKey and messageKey return a key that is valid until the next one is made.
func (e *Engine) objectKey(o *object) []byte {
	e.scratch.key = binary.AppendUvarint(append(e.scratch.key[:0], objectRecord), o.serial)
	return e.scratch.key
}

func (e *Engine) messageKey(tag byte, q *queue, id uint64) []byte {
	e.scratch.key = appendMessageKey(e.scratch.key[:0], tag, q.serial, id)
	return e.scratch.key
}

func appendMessageKey(dst []byte, tag byte, serial, id uint64) []byte {
	return binary.AppendUvarint(binary.AppendUvarint(append(dst, tag), serial), id)
}

func (e *Engine) saveObject(o *object) {
	var source uint64
	if o.source != nil {
		source = o.source.serial
	}
	enc := codec.Encoder(e.scratch.value)
	enc.Uint(uint64(o.kind))
	enc.Text(o.key)
	enc.Text(o.holder)
	enc.Uint(o.token)
	enc.Duration(o.deadline)
	enc.Uint(o.amount)
	enc.Uint(math.Float64bits(o.used))
	enc.Duration(o.countedAt)
	enc.Uint(source)
	e.putRecord(e.objectKey(o), enc, Head{Token: noToken})
}

// decodeObject returns an object without its serial, and the serial of its source.
func decodeObject(d *codec.Decoder) (*object, uint64) {
	o := &object{kind: Kind(d.UpTo(uint64(kinds - 1))), key: d.Text(), holder: d.Text()}
	o.state = state{
		token: d.Uint(), deadline: d.Duration(), amount: d.Uint(),
		used: math.Float64frombits(d.Uint()), countedAt: d.Duration(),
	}
	if o.kind == 0 || o.key == "" {
		d.Fail()
	}
	return o, d.Uint()
}

func (e *Engine) saveMessage(q *queue, m message, value []byte) {
	record := append(appendTime(appendTime(e.scratch.value, m.due), e.now), value...)
	e.putRecord(e.messageKey(messageRecord, q, m.id), record, Head{Token: noToken})
	if m.deliveries > 0 {
		e.saveDelivery(q, m)
	}
}

func (e *Engine) saveDelivery(q *queue, m message) {
	record := le.AppendUint32(appendTime(e.scratch.value, m.due), m.deliveries)
	e.putRecord(e.messageKey(deliveryRecord, q, m.id), record, Head{Token: noToken})
}
