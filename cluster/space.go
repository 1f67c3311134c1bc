package cluster

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/memcas/memcas/internal/storage"
	"github.com/memcas/memcas/internal/txn"
	"github.com/memcas/memcas/store"
)

// maxLeaseValue is the longest value of a compare-and-swap that is taken for
// the renewal or the release of a lease.
const maxLeaseValue = 256

var errPeersLowOnSpace = fmt.Errorf("%w on too many of the other nodes", storage.ErrNearlyFull)

// ownSpace returns an error if this node's disk has no room for more bytes of data.
func (g *group) ownSpace(more int64) error {
	return g.folder.Usage().CheckRoom(g.liveBytes.Load(), more)
}

// checkSpace returns an error if the data must not grow by more bytes. The data
// may grow as long as a majority of the nodes has room for it.
func (g *group) checkSpace(more int64) error {
	spare := g.disksToSpare.Load()
	if spare > 0 {
		return nil
	}
	err := g.ownSpace(more)
	if err == nil && spare < 0 {
		return errPeersLowOnSpace
	}
	return err
}

// countDisks works out how many more voters could run out of space before the
// rest would be no majority.
func (g *group) countDisks(s survey) {
	voters, usable := 0, 0
	for _, m := range g.members() {
		if !m.Voter {
			continue
		}
		voters++
		r := s.reportOf(m.ID)
		if m.ID == g.id() || r == nil || !r.LowOnSpace {
			usable++
		}
	}
	if voters > 0 {
		g.disksToSpare.Store(int32(usable - (voters/2 + 1)))
	}
}

// fitToDisk keeps the data from growing on a nearly full disk. It refuses the
// leading operations of b that would add data, or else cuts b before the first
// of those. It reports whether the batch is to be submitted.
func (g *group) fitToDisk(b *store.Batch) bool {
	start := len(b.Results)
	var bytes int64
	for i := start; i < len(b.Ops); i++ {
		bytes += int64(len(b.Ops[i].Value))
	}
	err := g.checkSpace(bytes)
	if err == nil {
		return true
	}
	end := start
	for end < len(b.Ops) && addsData(b.Ops[end]) {
		end++
	}
	if end > start {
		refuse(b, end, err)
		return false
	}
	allowed := slices.IndexFunc(b.Ops[start:], addsData)
	if allowed > 0 {
		b.Ops = b.Ops[:start+allowed]
	}
	return true
}

// addsData is false for reads, deletes, counting, and the renewal or release of a lease.
func addsData(op store.Op) bool {
	switch op.Kind {
	case store.Set, store.Replace:
		updatesLease := op.Mode&store.IfToken != 0 && len(op.Value) <= maxLeaseValue
		return op.TTL >= 0 && !updatesLease
	case store.Add, store.Append, store.Prepend:
		return true
	case store.Txn:
		var t txn.Txn
		return t.Decode(op.Value) != nil || slices.ContainsFunc(t.Steps, stepAddsData)
	}
	return op.Mode&store.Create != 0
}

func stepAddsData(s txn.Step) bool {
	switch s.Op {
	case txn.Set, txn.Replace:
		return !s.Gives(txn.Token) || len(s.Value) > maxLeaseValue
	case txn.Add, txn.Hold, txn.Put, txn.Limit:
		return true
	}
	return s.Gives(txn.Initial)
}

// checkWritable tells why this process could not write in dir, or could not make it.
func checkWritable(dir string) error {
	info, err := os.Stat(dir)
	_, linkErr := os.Lstat(dir)
	parent := filepath.Dir(dir)
	switch {
	case errors.Is(linkErr, fs.ErrNotExist) && parent != dir:
		return checkWritable(parent)
	case err != nil:
		return err
	case !info.IsDir():
		return fmt.Errorf("%s: %w", dir, syscall.ENOTDIR)
	}
	err = unix.Access(dir, unix.W_OK|unix.X_OK)
	if err != nil {
		return fmt.Errorf("%s: %w", dir, err)
	}
	return nil
}

// stateBytes returns about the size of a snapshot. Receipts and sessions are in it
// too, although they do not count toward the budget for data.
func (g *group) stateBytes() int64 {
	st := g.machine.Replica().Stats()
	return st.Bytes + st.Txn.ReceiptBytes + st.Txn.SessionBytes
}
