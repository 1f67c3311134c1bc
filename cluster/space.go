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
	return g.folder.Usage().CheckRoom(more)
}

// ownLogSpace returns an error if this node's disk has room only for deletes and releases.
func (g *group) ownLogSpace() error {
	return g.folder.Usage().CheckLogRoom()
}

// checkSpace returns an error if the data must not grow by more bytes.
func (g *group) checkSpace(more int64) error {
	return checkMajority(g.spareForData.Load(), g.ownSpace(more))
}

// checkMajority returns an error unless a majority of the nodes has room. own is nil
// if this node has room. spare is the result of [spareDisks].
func checkMajority(spare int32, own error) error {
	switch {
	case spare > 0:
		return nil
	case spare < 0 && own == nil:
		return errPeersLowOnSpace
	}
	return own
}

// countDisks notes how many of the other nodes have room.
func (g *group) countDisks(s survey) {
	var others []*report
	members := g.members()
	for _, m := range members {
		r := s.reportOf(m.ID)
		if m.Voter && m.ID != g.id() && r != nil && r.Standing == active {
			others = append(others, r)
		}
	}
	needed := members.Voters() / 2
	g.spareForData.Store(spareDisks(others, needed, func(r *report) bool { return r.LowOnSpace }))
	g.spareForLog.Store(spareDisks(others, needed, func(r *report) bool { return r.LowOnLogSpace }))
}

// spareDisks counts the other voters that have room, and subtracts the number that this
// node needs for a majority. So at zero this node's own disk decides, and above zero the
// others are enough.
//
// Only voters that answer count, since the rest store nothing. If too few answer, it
// returns zero: space is then not the reason why writes fail.
func spareDisks(others []*report, needed int, lacksRoom func(*report) bool) int32 {
	if len(others) < needed {
		return 0
	}
	withRoom := slices.DeleteFunc(slices.Clone(others), lacksRoom)
	return int32(len(withRoom) - needed)
}

// fitToDisk keeps a nearly full disk from filling up. It refuses the leading
// operations of b for which there is no room, or else cuts b before the first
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
	isRefused := addsData
	if checkMajority(g.spareForLog.Load(), g.ownLogSpace()) != nil {
		// No snapshot can free the log while the receipts are too large for the reserve.
		// So they must expire, and the log must last until then.
		manyReceipts := g.machine.Replica().Stats().Txn.ReceiptBytes > storage.ReserveSlack
		isRefused = func(op store.Op) bool { return addsData(op) || onlyCounts(op) || manyReceipts && leavesReceipt(op) }
	}
	end := start
	for end < len(b.Ops) && isRefused(b.Ops[end]) {
		end++
	}
	if end > start {
		refuse(b, end, err)
		return false
	}
	allowed := slices.IndexFunc(b.Ops[start:], isRefused)
	if allowed > 0 {
		b.Ops = b.Ops[:start+allowed]
	}
	return true
}

// leavesReceipt is false for a transaction in a session, which only replaces the session's last result.
func leavesReceipt(op store.Op) bool { return op.Kind == store.Txn && op.Request.Session == 0 }

// onlyCounts reports whether op changes nothing but counters. Busy counters would use up
// the last of the log within seconds, and then nothing could be deleted.
func onlyCounts(op store.Op) bool {
	if op.Kind != store.Txn {
		return op.Kind == store.Incr || op.Kind == store.Decr
	}
	var t txn.Txn
	isOther := func(s txn.Step) bool { return s.Op != txn.Incr && s.Op != txn.Decr }
	return t.Decode(op.Value) == nil && len(t.Steps) > 0 && !slices.ContainsFunc(t.Steps, isOther)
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
	return storage.Usage{Free: storage.FreeSpace(dir)}.CheckRoom(0)
}
