package server

import (
	"syscall"

	"github.com/memcas/memcas/store"
)

// Large values of cache keys move between the socket and the store's own memory,
// which counts toward its limit. A reply borrows the value's pages until it is sent.
// A request that has not arrived whole is read into pages that the store sets aside.
// Where the store declines, as for pinned keys, the value passes through a buffer.

const (
	// maxCopied is the longest value that a reply copies rather than borrows.
	maxCopied = 16 << 10
	// minUpload is the shortest value that is read into the store's memory.
	minUpload = 32 << 10
	// maxClaim is how many times longer an upload may be than what has come of it.
	// Setting room aside evicts items, and a client can claim any length.
	maxClaim = 64
)

// admitValue lets the worker's batch go past the large value at which it has stopped. It
// borrows the value if it may, and otherwise lets the next run copy it. It returns false
// if the value must wait for the budget.
func (c *conn) admitValue(w *worker, mayBorrow bool) bool {
	// An event loop sends at once, so it need tell the budget only of what the socket leaves.
	if mayBorrow && !c.mayBlock() && !c.srv.budget.tight.Load() && c.borrow(w) {
		return true
	}
	if !c.reserve(w.Batch.Unread) {
		return false
	}
	if !mayBorrow || !c.borrow(w) {
		w.Batch.ReadLimit = max(largeTransfer, c.held)
	}
	return true
}

// borrow runs the Get at which the worker's batch has stopped, without copying its
// value. It reports whether the store allowed that.
func (c *conn) borrow(w *worker) bool {
	if w.borrowed == len(w.loans) {
		w.loans = append(w.loans, new(store.Loan))
	}
	loan := w.loans[w.borrowed]
	if !c.srv.store.Borrow(&w.Batch, loan) {
		return false
	}
	if loan.Len() > 0 {
		w.SetValue(loan.Parts(), loan.Len())
		w.borrowed++
		w.borrowedBytes += loan.Len()
	}
	return true
}

// An upload is a value that is being read into the store's memory. The rest of its
// request stays in the connection's input.
type upload struct {
	store.Upload
	size   int
	vector [][]byte // scratch for readUpload
}

// uploading reports whether the next bytes from the client belong to an upload.
func (c *conn) uploading() bool { return c.upload != nil && c.upload.Len() > 0 }

// beginUpload is given the unused input when the state machine needs more. If that
// is the start of a large value's request, it moves the value's bytes to an upload.
// It returns how many bytes at the start of in remain input.
func (c *conn) beginUpload(w *worker, in []byte) (kept int) {
	need := c.session.Need()
	enoughHasCome := len(in) >= max(allowance, need/maxClaim)
	if need < minUpload || !enoughHasCome || c.upload != nil || c.waiter != nil {
		return len(in)
	}
	op, start, length := c.session.PeekValue(in, &w.Pipeline)
	if op == nil || len(in) >= start+length {
		return len(in)
	}
	// A client that may not write must not evict either. The worker may have been reset since it ran.
	c.guardBatch(w)
	if !w.Batch.Allows(op) {
		return len(in)
	}
	u, ok := c.srv.uploads.Get().(*upload)
	if !ok {
		u = new(upload)
	}
	if !c.srv.store.Reserve(&u.Upload, op, length) {
		c.srv.uploads.Put(u)
		return len(in)
	}
	c.upload, u.size = u, length
	c.session.OmitValue(length)
	c.feedUpload(in[start:])
	return start
}

// feedUpload copies the start of in to the upload, and returns what comes after the value.
func (c *conn) feedUpload(in []byte) (rest []byte) {
	n, _ := c.upload.Write(in) // it stops, with an error, at the end of the value
	return in[n:]
}

// readUpload reads into the upload without blocking. What comes after the value goes
// to the input.
func (c *conn) readUpload(fd int) (int, syscall.Errno) {
	u := c.upload
	parts := u.Parts()
	u.vector = append(u.vector[:0], parts[:min(len(parts), maxVector)]...)
	u.vector = append(u.vector, c.in.room(&c.srv.buffers, 1, 0)) // not reached if there are too many parts
	n, errno := readSocket(fd, u.vector)
	clear(u.vector)
	if errno == 0 {
		ofValue := min(n, u.Len())
		u.Advance(ofValue)
		c.in.grew(n - ofValue)
		c.received(n)
	}
	return n, errno
}

// commitUpload runs the batch's first operation with the upload as its value. The
// batch is empty if the request turned out to be malformed.
func (c *conn) commitUpload(b *store.Batch) {
	if len(b.Ops) > 0 {
		c.srv.store.Commit(b, &c.upload.Upload)
	}
	c.endUpload()
}

func (c *conn) endUpload() {
	if c.upload != nil {
		c.upload.Release()
		c.srv.uploads.Put(c.upload)
		c.upload = nil
	}
}
