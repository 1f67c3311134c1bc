package store

import "github.com/memcas/memcas/store/internal/snapformat"

// A record is a copy of a whole item.
type record struct {
	itemHeader
	key, value []byte
}

// markProtected joins an item's marks in a snapshot if it was in the protected log.
const markProtected marks = 1 << 5

// appendRecord appends all of an item but its value to a block of a snapshot.
func appendRecord(block, key []byte, h *itemHeader) []byte {
	saved := snapformat.Record{
		Key: key, ValueLen: h.size, Token: h.token, Deadline: int64(h.deadline), Flags: h.flags, Marks: uint8(h.marks),
	}
	return saved.Append(block)
}

// parse reads the record at the start of a block, and returns what follows it.
func (r *record) parse(block []byte) (rest []byte, err error) {
	var saved snapformat.Record
	r.value, rest, err = saved.Parse(block)
	r.key, r.size, r.token = saved.Key, saved.ValueLen, saved.Token
	r.deadline, r.flags, r.marks = deadline(saved.Deadline), saved.Flags, marks(saved.Marks)
	return rest, err
}

// The functions below reach an item without the rules of an operation, and change no
// command count. Transactions and loads are built on them.

// withKey runs f as one attempt at an operation: with the key's shard locked and
// its item looked up. It runs f again if f needs room first.
func (r *run) withKey(key []byte, p *probe, f func() Status) Status {
	for {
		p.shard.mu.Lock()
		r.shard, r.hash = p.shard, p.hash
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

// doKey is withKey in a run of its own. The caller gives that as a zero value, and f
// captures it: a run that was passed to f would have to be allocated.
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
	rec.size = len(rec.value)
	var r run
	return t.doKey(&r, rec.key, func() Status { return r.storeItem(rec.key, &rec.itemHeader, setValue, rec.value) })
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
