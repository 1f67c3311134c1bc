package machine

import (
	"errors"
	"fmt"
	"io"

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

// Write writes the snapshot. It may be called once.
func (s *Snapshot) Write(w io.Writer) error {
	var e codec.Encoder
	e.Uint(s.head.level)
	e.Uint(s.head.staged.term)
	e.Bytes(s.head.staged.data)
	encodeProposers(&e, s.head.proposers)
	s.head.settings.encode(&e)
	if err := codec.WriteFrame(w, e); err != nil {
		return err
	}
	_, err := s.items.WriteTo(w)
	return err
}

// Close frees what the snapshot holds.
func (s *Snapshot) Close() { s.items.Close() }

// Load replaces the state with a snapshot's, and reads no further than its end. It
// takes format 1 too, from the second frame of state.bin on. After an error the
// state is unchanged.
func (m *Machine) Load(r io.Reader) error {
	format, payload, err := codec.ReadFrame(r)
	if err != nil {
		return err
	}
	head, err := decodeSnapshotHead(&codec.Decoder{Rest: payload}, format)
	if err != nil {
		return err
	}
	if err := m.replica.Load(r); err != nil {
		return translate(err)
	}
	m.level.Store(head.level)
	m.staged, m.proposers = head.staged, head.proposers
	m.adopt(head.settings)
	return nil
}

func decodeSnapshotHead(d *codec.Decoder, format byte) (snapshotHead, error) {
	head := snapshotHead{level: d.Uint(), proposers: map[uint64]*proposer{}}
	if format == format1 {
		head.level = baseLevel // the number was an index of the log
	}
	if head.level > Level {
		return head, errLevel(head.level)
	}
	head.staged = stagedBackup{term: d.Uint(), data: d.Bytes()}
	if format != format1 {
		head.proposers = decodeProposers(d)
	}
	head.settings = decodeSettings(d)
	return head, d.Err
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
