package store

import (
	"github.com/memcas/memcas/store/internal/clock"
	"github.com/memcas/memcas/store/internal/layout"
)

// An edit says what a write does with the bytes that it brings.
type edit uint8

const (
	setValue edit = iota
	keepValue
	appendValue
	prependValue
)

// write gives the key the header h and edits its value, which counts as a use of the
// item. It changes nothing unless it returns OK.
func (r *run) write(op *Op, h *layout.Header, how edit, data []byte) Status {
	if op.Mode&SetToken != 0 {
		h.Token = op.NewToken
	}
	if r.item.found() {
		h.Marks |= r.header.Marks.Used() & layout.UsesMask
	}
	h.Size = len(data)
	if r.upload != nil {
		h.Size = r.upload.size
	}
	if how != setValue {
		h.Size += r.header.Size
	}
	if r.table.tooLarge(h.Size) && how != keepValue {
		return TooLarge
	}
	return r.storeItem(op.Key, h, how, data)
}

// storeItem is the last step of every write. h is complete, but gets a new token if it has
// none. The limit on values does not apply.
func (r *run) storeItem(key []byte, h *layout.Header, how edit, data []byte) Status {
	s := r.shard
	inPlace := r.item.found() && h.Size == r.header.Size && h.Options()&^r.item.Options() == 0 &&
		(how == keepValue || !s.onLoan(r.item))
	if !inPlace && h.Deadline != clock.Past && !r.reserveRoom(len(key), h.Size) {
		return NoMemory
	}
	if h.Token == 0 {
		h.Token = s.nextToken()
	}
	if len(s.snapshots) > 0 { // this test, like the one for observers below, saves the cost of a call
		s.preserve(r.hash, key, r.item)
	}
	oldDeadline := r.header.Deadline
	r.header.Token, r.header.Deadline, r.header.Size, r.header.Flags = h.Token, h.Deadline, h.Size, h.Flags
	switch {
	case h.Deadline == clock.Past:
		if r.item.found() {
			s.remove(r.hash, r.item)
		}
		return OK
	case inPlace:
		r.item.Encode(len(key), h, r.item.Options())
		if r.upload != nil {
			s.overwriteWithUpload(r.item, r.upload)
		} else if how == setValue {
			if n := copy(r.value, data); n < len(data) {
				s.overwriteSpill(r.item.addr.page(), data[n:])
			}
		}
		s.changeDue(r.item.addr.page(), oldDeadline, h.Deadline)
	case !r.item.found():
		r.finishDraft(s.insert(r.hash, key, h, data, probation))
	case how == setValue:
		r.finishDraft(s.replace(r.hash, r.item, key, h, data))
	case how == prependValue:
		s.move(r.hash, r.item, h, s.queueOf(r.item), data, nil)
	default:
		s.move(r.hash, r.item, h, s.queueOf(r.item), nil, data)
	}
	if r.table.observers.any() {
		r.table.observers.notify(key)
	}
	return OK
}

// The functions below reach an item without the rules of an operation, and change no
// command count. Transactions and loads are built on them.

// withKey runs f as one attempt at an operation: with the key's shard locked and
// its item looked up. It runs f again if f needs room first.
func (r *run) withKey(key []byte, p *probe, f func() Status) Status {
	for {
		r.lock(p)
		status := Closed
		if !r.table.closed.Load() {
			r.lookup(key, p)
			status = f()
		}
		if !r.unlock() {
			return status
		}
	}
}

// doKey is withKey for a caller that has no run yet. r must be the zero value, and f uses
// it through its closure. If doKey made the run and passed it to f, it would be allocated.
func (t *table) doKey(r *run, key []byte, f func() Status) Status {
	var p probe
	t.locate(&p, key)
	r.table, r.inTransaction = t, true
	defer r.finish()
	return r.withKey(key, &p, f)
}

// putRecord makes rec the item of its key, with a new token if rec has none, and
// sets rec's token and size. It obeys the budget, but not the limit on one value.
func (t *table) putRecord(rec *record) Status {
	rec.Size = len(rec.value)
	var r run
	return t.doKey(&r, rec.key, func() Status { return r.storeItem(rec.key, &rec.Header, setValue, rec.value) })
}

// removeKey drops a key's item, and gives [NotFound] if it has none.
func (t *table) removeKey(key []byte) Status {
	var r run
	return t.doKey(&r, key, func() Status {
		if !r.item.found() {
			return NotFound
		}
		r.shard.remove(r.hash, r.item)
		return OK
	})
}
