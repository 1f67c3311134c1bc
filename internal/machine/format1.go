package machine

import (
	"bytes"
	"fmt"

	"github.com/memcas/memcas/internal/codec"
	"github.com/memcas/memcas/store"
)

// This file applies what memcas 0.1.0 stored, by the rules under which it was written.

const format1 = 1

// format1ReplyBytes is how many bytes of values an entry may read. Its commands after
// that were skipped, and were sent again in a later entry.
const format1ReplyBytes = 4 << 20

func (m *Machine) applyFormat1(term uint64, data []byte) error {
	d := &codec.Decoder{Rest: data[1:]}
	d.Uint() // the process that waited for the replies
	entry := Entry{Term: d.Uint(), Now: d.Duration(), Floor: d.Uint()}
	if d.Err != nil || entry.Term != term {
		return d.Err
	}
	m.beginEntry(&entry)
	m.batch.User, m.batch.Origin = "", 0
	defer m.resetBatch()
	for d.More() && len(m.batch.Values) < format1ReplyBytes {
		command := &codec.Decoder{Rest: d.Bytes()}
		var fatal error
		switch kind := command.Uint(); kind {
		case cmdFormat1Noop:
		case cmdFormat1Read, cmdFormat1Write:
			command.Uint() // the process that counted the operations
			m.operate(command, format1, false)
			fatal = command.Err
		default:
			_, fatal = m.administer(kind, command)
		}
		if fatal != nil {
			return fatal
		}
	}
	return m.replica.Err()
}

func decodeFormat1Head(d *codec.Decoder) snapshotHead {
	d.Uint() // the index of the last entry applied
	staged := stagedBackup{term: d.Uint(), data: d.Bytes()}
	return snapshotHead{level: baseLevel, staged: staged, proposers: map[uint64]*proposer{}, settings: decodeSettings(d)}
}

// restoreFormat1 tries the backup on an empty replica first, so that it fails
// before anything has changed.
func (m *Machine) restoreFormat1(backup []byte, floor uint64) error {
	var empty bytes.Buffer
	err := m.withTrial(func(trial *store.Replica) error {
		snapshot := trial.Snapshot()
		defer snapshot.Close()
		if _, err := snapshot.WriteTo(&empty); err != nil {
			return err
		}
		return m.fillFormat1(trial, backup, 0)
	})
	if err != nil {
		return err
	}
	m.refills.Add(1)
	defer m.refills.Add(1)
	if err := m.replica.Restore(&empty, 0); err != nil {
		return err
	}
	return m.fillFormat1(m.replica, backup, floor)
}

func (m *Machine) fillFormat1(r *store.Replica, backup []byte, floor uint64) error {
	body, err := openBackup(bytes.NewReader(backup))
	if err != nil {
		return err
	}
	settings, now := m.Settings(), m.replica.Now()
	r.Apply(nil, now, floor)
	return body.eachFormat1Part(func(ops []store.Op) error {
		for i := range ops {
			ops[i].Mode = store.Uncounted
		}
		b := store.Batch{Ops: ops}
		r.Apply(&b, now, floor)
		for i, result := range b.Results {
			switch key := ops[i].Key; {
			case !settings.Pins(key):
				return fmt.Errorf("the backup holds %q, which has none of the prefixes %q", key, settings.PinPrefixes)
			case result.Status == store.NoMemory:
				return errTooBig(r.Stats().Limit)
			case result.Status != store.OK:
				return fmt.Errorf("the backup holds %q with %d bytes, which this server does not take", key, len(ops[i].Value))
			}
		}
		return nil
	})
}
