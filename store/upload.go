package store

import (
	"io"

	"github.com/memcas/memcas/store/internal/layout"
)

// An Upload is room in the store's memory for a large value that a server is
// still receiving. It counts toward the memory limit. Fill it through Parts and
// Advance, or through Write, and then pass it to [Store.Commit].
//
// The zero value is an empty upload. It can be used again after Commit or Release,
// and is not safe for concurrent use.
type Upload struct {
	pieces        // the room that is not filled yet
	table  *table // nil if the upload is empty
	pages  []*page
	offset int // of the value in the first page
	size   int
}

// Reserve makes upload, which must be empty, hold room for op's value of size
// bytes. It evicts as a write does. op's Value is not used.
//
// It returns false unless op is a Set, Add or Replace of a cache key and the value
// fits, or if loans and uploads hold too much of the memory. The caller should
// then collect the value itself.
func (s *Store) Reserve(upload *Upload, op *Op, size int) bool {
	t := s.cache
	storesValue := op.Kind == Set || op.Kind == Add || op.Kind == Replace
	fits := size > 0 && !t.tooLarge(size) && t.mayLend(size)
	if !storesValue || !fits || !s.goesToCache(op) {
		return false
	}
	if !t.retain() {
		return false
	}
	// The value's offset is not known before room is made, since that may change it.
	pages := int64((size+pageSize-1)/pageSize + 1)
	r := run{table: t, wantedPages: pages}
	defer r.finish() // gives up what is left of the reservation
	if t.pool.TryReserve(pages) {
		r.reserved = pages
	} else {
		r.makeRoom()
	}
	if r.cannotFree || t.closed.Load() {
		t.release()
		return false
	}
	upload.table, upload.offset, upload.size = t, t.likelyOffset(op, size), size
	for offset := upload.offset; upload.Len() < size; offset = 0 {
		pg := t.pool.Take()
		r.reserved--
		upload.pages = append(upload.pages, pg)
		upload.add(pg.From(offset), size)
	}
	t.lent.Add(int64(len(upload.pages)))
	return true
}

// likelyOffset guesses at which offset in a page op's value will start. If the
// guess is right, the upload's full pages join the log without being copied.
func (t *table) likelyOffset(op *Op, size int) (offset int) {
	hd := layout.Header{Size: size, Flags: op.Flags}
	options := hd.Options() | t.options
	if op.TTL != 0 {
		options |= layout.HasDeadline
	}
	h := t.hash(op.Key)
	s := t.shard(h)
	s.locked(func() {
		q := probation
		it := s.find(h, op.Key)
		if it.found() {
			if it.ValueLen() == size && options&^it.Options() == 0 && !s.onLoan(it) {
				offset = it.addr.offset() + it.HeaderLen() // it will be written in place
				return
			}
			q = s.queueOf(it)
		}
		offset = layout.HeaderLen(len(op.Key), options)
		if s.logs[q].tail == 0 {
			return
		}
		tail := &s.infos[s.logs[q].tail]
		goesWithOldItem := it.found() && tail.spill == it.addr && tail.live == tail.first
		if !goesWithOldItem && int(tail.end)+offset <= pageSize {
			offset += int(tail.end)
		}
	})
	return offset % pageSize
}

// Write copies p into the upload. It gives [io.ErrShortWrite] if p is longer than Len.
func (u *Upload) Write(p []byte) (n int, err error) {
	for n < len(p) && u.Len() > 0 {
		copied := copy(u.Parts()[0], p[n:])
		u.Advance(copied)
		n += copied
	}
	if n < len(p) {
		return n, io.ErrShortWrite
	}
	return n, nil
}

var pinnedMeanwhile = []byte("the key's prefix was pinned while its value arrived")

// Commit runs the next operation of b, for which upload was reserved, with the
// upload as its value. It appends the result to b, and releases the upload. It
// panics if the upload has not been filled.
//
// The result is [Denied] if b's guard does not allow the operation, and
// [Unavailable] if the key has become pinned since Reserve. The operation has no Value,
// so the result's Size is that of the upload, even if the write is refused.
func (s *Store) Commit(b *Batch, upload *Upload) {
	if upload.table == nil || upload.Len() > 0 {
		panic("store: Commit of an upload that has not been filled")
	}
	defer upload.Release()
	b.Unread = 0
	op := &b.Ops[len(b.Results)]
	op.Value = nil
	switch {
	case !b.Allows(op):
		b.deny()
	case !s.goesToCache(op):
		b.Results = append(b.Results, Result{Status: Unavailable, Value: pinnedMeanwhile})
	default:
		var res Result
		r := run{table: upload.table, upload: upload}
		r.doLocked(op, &res, func() {})
		b.Results = append(b.Results, res)
	}
	b.Results[len(b.Results)-1].Size = upload.size
}

// part returns the bytes of the value that lie in the upload's page i.
func (u *Upload) part(i int) []byte {
	start := max(u.offset-i*pageSize, 0)
	end := min(u.offset+u.size-i*pageSize, pageSize)
	return u.pages[i][start:end]
}

// Release gives the memory back, and leaves the upload empty. It does nothing for an empty upload.
func (u *Upload) Release() {
	if t := u.table; t != nil {
		t.lent.Add(-int64(len(u.pages)))
		for _, pg := range u.pages {
			if pg != nil {
				t.pool.Put(pg)
			}
		}
		t.release()
	}
	u.table, u.pages, u.size = nil, u.pages[:0], 0
	u.reset()
}

// writeUpload is like writeValue for a whole upload. A full page of the upload joins the
// log as it is, if the log ends at a page's end. Any other page is copied and given back,
// but stays reserved, since copying the next one may need a page.
func (s *shard) writeUpload(d draft, u *Upload) {
	for i, pg := range u.pages {
		part := u.part(i)
		if len(part) == pageSize && s.infos[s.logs[d.queue].tail].end == pageSize {
			info := s.addPage(d.queue, pg)
			info.spill, info.itemBytes = d.addr, d.length
			info.first, info.end, info.live = pageSize, pageSize, pageSize
		} else {
			s.writeValue(d, part)
			s.table.pool.PutReserved(pg)
			s.reserved++
		}
		u.pages[i] = nil
	}
}

// overwriteWithUpload replaces an item's value with an upload of the same size.
// Where a page of each holds nothing but the same part of the value, it swaps them.
func (s *shard) overwriteWithUpload(it item, u *Upload) {
	id, room := it.addr.page(), it.Bytes[it.HeaderLen():]
	for i, pg := range u.pages {
		for part := u.part(i); len(part) > 0; {
			if len(room) == 0 {
				id = s.infos[id].next
				if len(part) == pageSize {
					u.pages[i] = s.pages[id].Swap(pg)
					break
				}
				room = s.page(id)[:]
			}
			n := copy(room, part)
			room, part = room[n:], part[n:]
		}
	}
}

// finishDraft writes the run's upload, if it has one, as the value of a new item.
func (r *run) finishDraft(d draft) {
	if r.upload != nil {
		r.shard.writeUpload(d, r.upload)
	}
}
