package machine

import (
	"errors"
	"fmt"
	"io"
	"math"

	"github.com/memcas/memcas/internal/codec"
	"github.com/memcas/memcas/store"
)

// A Snapshot is a machine's state at one instant. The machine goes on applying
// entries while it is written. It must be closed.
type Snapshot struct {
	head  snapshotHead
	items *store.Snapshot
}

// A snapshotHead is the state that the machine holds besides its replica.
type snapshotHead struct {
	level     uint64
	staged    stagedBackup
	proposers map[uint64]*proposer
	settings  Settings
}

// Snapshot captures the state. Its cost does not depend on the number of items.
func (m *Machine) Snapshot() *Snapshot {
	head := snapshotHead{m.Level(), m.staged, cloneProposers(m.proposers), m.Settings()}
	return &Snapshot{head, m.replica.Snapshot()}
}

// SnapshotBytes returns about the size of a snapshot. Receipts, sessions and a staged
// backup are in it too, although they do not count toward the budget for data.
func (m *Machine) SnapshotBytes() int64 {
	stats := m.replica.Stats()
	return stats.Bytes + stats.Txn.ReceiptBytes + stats.Txn.SessionBytes + m.stagedBytes.Load()
}

// Write writes the snapshot. It may be called once.
func (s *Snapshot) Write(w io.Writer) error {
	var e codec.Encoder
	e.Uint(s.head.level)
	e.Uint(s.head.staged.term)
	e.Duration(s.head.staged.at)
	e.Uint(uint64(len(s.head.staged.data))) // the bytes may be too many for a frame
	encodeProposers(&e, s.head.proposers)
	s.head.settings.encode(&e)
	err := codec.WriteFrame(w, e)
	if err == nil {
		_, err = w.Write(s.head.staged.data)
	}
	if err == nil {
		_, err = s.items.WriteTo(w)
	}
	return err
}

// Close frees what the snapshot holds.
func (s *Snapshot) Close() { s.items.Close() }

// Load replaces the state with a snapshot's, and reads no further than its end. It
// takes format 1 too, from the second frame of state.bin on. After an error the
// state is unchanged.
func (m *Machine) Load(r io.Reader) error {
	head, err := readSnapshotHead(r)
	if err != nil {
		return err
	}
	err = m.replica.Load(r)
	if err != nil {
		return translate(err)
	}
	m.level.Store(head.level)
	m.setStaged(head.staged)
	m.proposers = head.proposers
	m.adopt(head.settings)
	return nil
}

func readSnapshotHead(r io.Reader) (snapshotHead, error) {
	format, payload, err := codec.ReadFrame(r)
	if err != nil {
		return snapshotHead{}, err
	}
	d := &codec.Decoder{Rest: payload}
	if format == format1 {
		head := decodeFormat1Head(d)
		return head, d.Err
	}
	head := snapshotHead{level: d.Uint()}
	if head.level > Level {
		return head, errLevel(head.level)
	}
	head.staged = stagedBackup{term: d.Uint(), at: d.Duration()}
	stagedBytes := int64(d.UpTo(math.MaxInt64))
	head.proposers, head.settings = decodeProposers(d), decodeSettings(d)
	if d.Err != nil {
		return head, d.Err
	}
	// If the input ends early, loading the replica reports that.
	head.staged.data, err = io.ReadAll(io.LimitReader(r, stagedBytes))
	return head, err
}

// translate makes the store's errors about a snapshot match those of package codec.
func translate(err error) error {
	switch {
	case errors.Is(err, store.ErrVersion):
		return fmt.Errorf("%w: %w", codec.ErrNewerFormat, err)
	case errors.Is(err, store.ErrDamaged):
		return fmt.Errorf("%w: %w", codec.ErrDamaged, err)
	}
	return err
}
