package machine

import (
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"time"

	"github.com/memcas/memcas/store"
)

// ErrNotEmpty refuses a restore that would drop keys without being asked to.
var ErrNotEmpty = errors.New("there are pinned keys already, which a restore would drop; ask to replace them")

var errInterrupted = errors.New("the restore was interrupted by a change of leader, or by another restore")

// A stagedBackup is a backup on its way in. It passes through the log in parts, and
// then one entry puts it in place, so a leader that dies half way changes nothing.
type stagedBackup struct {
	term uint64        // the parts of other terms are dropped
	at   time.Duration // of the last part, on the replicated clock
	data []byte        // only appended to, so a snapshot can share it
}

// stageLifetime is how long the parts wait for the next one. The node that sends them may have died.
const stageLifetime = 5 * time.Minute

func (m *Machine) setStaged(s stagedBackup) {
	m.staged = s
	m.stagedBytes.Store(int64(len(s.data)))
}

func (m *Machine) dropStaged() { m.setStaged(stagedBackup{term: m.staged.term}) }

// stageAllowance is for what does not shrink with the budget: sessions may always
// take 32 MiB, and receipts and sessions may each pass their budget a little.
const stageAllowance = 36 << 20

func (m *Machine) stage(offset uint64, part []byte) error {
	if offset == 0 {
		m.dropStaged()
	}
	// Items and receipts each have this budget, and sessions up to twice as much. They
	// take fewer bytes in a backup than in the budget, or not many more.
	limit := m.replica.Stats().Limit
	if m.Settings().PinBytes != 0 && int64(len(m.staged.data)) > 4*limit+stageAllowance {
		return errTooBig(limit)
	}
	if offset != uint64(len(m.staged.data)) {
		return errInterrupted
	}
	m.setStaged(stagedBackup{m.staged.term, m.replica.Now(), append(m.staged.data, part...)})
	return nil
}

func errTooBig(limit int64) error {
	return fmt.Errorf("the backup does not fit in a pinned memory of %d bytes", limit)
}

// restoreChecked is like restore, but makes sure that the staged backup is the one meant.
func (m *Machine) restoreChecked(replace bool, checksum uint32) error {
	if crc32.ChecksumIEEE(m.staged.data) != checksum {
		return errInterrupted
	}
	return m.restore(replace)
}

// restore replaces all items by those of the staged backup, or changes nothing. Each
// key gets a new token, above all that either cluster has given out.
func (m *Machine) restore(replace bool) error {
	backup := m.staged.data
	m.dropStaged()
	items, _ := m.replica.Usage()
	if !replace && items > 0 {
		return ErrNotEmpty
	}
	body, err := openBackup(bytes.NewReader(backup))
	if err != nil {
		return err
	}
	floor := max(body.info.lastToken, m.replica.LastToken()) + tokenLeap
	if body.info.format == format1 {
		return m.restoreFormat1(backup, floor)
	}
	if !m.Settings().Covers(body.info.Settings) {
		if err := m.checkPrefixes(backup); err != nil {
			return err
		}
	}
	err = m.replica.Restore(body, floor)
	if errors.Is(err, store.ErrNoMemory) {
		return errTooBig(m.replica.Stats().Limit)
	}
	return translate(err)
}

// checkPrefixes loads a trial copy of a backup, to see whether all its keys are pinned here.
func (m *Machine) checkPrefixes(backup []byte) error {
	return m.withTrial(func(trial *store.Replica) error {
		body, err := openBackup(bytes.NewReader(backup))
		if err != nil {
			return err
		}
		if err := trial.Load(body); err != nil {
			return translate(err)
		}
		hidden, err := m.Settings().hidesKeys(trial)
		if hidden {
			return fmt.Errorf("the backup holds keys with the prefixes %q, and this server pins only %q",
				body.info.Settings.PinPrefixes, m.Settings().PinPrefixes)
		}
		return err
	})
}

// withTrial runs f on an empty replica with the machine's limits.
func (m *Machine) withTrial(f func(*store.Replica) error) error {
	trial, err := store.NewReplica(m.replica.Stats().Limit, m.replica.MaxValue())
	if err != nil {
		return err
	}
	err = f(trial)
	if failure := trial.Err(); failure != nil {
		err = fmt.Errorf("%w: %w", store.ErrClosed, failure)
	}
	return errors.Join(err, trial.Close())
}
