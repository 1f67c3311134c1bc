package store

// An edit says what a write does with the bytes that it brings.
type edit uint8

const (
	setValue edit = iota
	keepValue
	appendValue
	prependValue
)

// write is a commit that gives the item a new token and counts as a use.
func (r *run) write(op *Op, h *itemHeader, how edit, data []byte) Status {
	if op.Mode&SetToken != 0 {
		h.token = op.NewToken
	}
	if r.item.found() {
		h.marks |= r.header.marks.used() & usesMask
	}
	return r.commit(op, h, how, data)
}

// commit gives the key the header h, with a new token if it has none, and edits
// its value. It changes nothing unless it returns OK.
func (r *run) commit(op *Op, h *itemHeader, how edit, data []byte) Status {
	h.size = len(data)
	if r.upload != nil {
		h.size = r.upload.size
	}
	if how != setValue {
		h.size += r.header.size
	}
	if r.table.tooLarge(h.size) && how != keepValue {
		return TooLarge
	}
	return r.storeItem(op.Key, h, how, data)
}

// storeItem is the part of commit that follows once h has its size.
func (r *run) storeItem(key []byte, h *itemHeader, how edit, data []byte) Status {
	s, it, keyLen := r.shard, r.item, len(key)
	inPlace := it.found() && h.size == r.header.size && h.options()&^it.options() == 0 &&
		(how == keepValue || !s.onLoan(it))
	if !inPlace && h.deadline != past && !r.reserveRoom(keyLen, h.size) {
		return NoMemory
	}
	if h.token == 0 {
		h.token = s.nextToken()
	}
	s.preserve(r.hash, key, it)
	oldDeadline := r.header.deadline
	r.header.token, r.header.deadline, r.header.size, r.header.flags = h.token, h.deadline, h.size, h.flags
	switch {
	case h.deadline == past:
		if it.found() {
			s.remove(r.hash, it)
		}
		return OK
	case inPlace:
		it.encode(keyLen, h, it.options())
		if r.upload != nil {
			s.overwriteWithUpload(it, r.upload)
		} else if how == setValue {
			if n := copy(r.value, data); n < len(data) {
				s.overwriteSpill(it.addr.page(), data[n:])
			}
		}
		s.changeDue(it.addr.page(), oldDeadline, h.deadline)
	case !it.found():
		r.finishDraft(s.insert(r.hash, key, h, data, probation))
	case how == setValue:
		r.finishDraft(s.replace(r.hash, it, key, h, data))
	case how == prependValue:
		s.move(r.hash, it, h, s.queueOf(it), data, nil)
	default:
		s.move(r.hash, it, h, s.queueOf(it), nil, data)
	}
	r.table.observers.notify(key)
	return OK
}
