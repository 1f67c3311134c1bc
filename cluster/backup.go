package cluster

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"time"

	"github.com/memcas/memcas/store"
)

// A backup is backupMagic and then frames: a head, the items as Set operations,
// and an empty one, whose absence shows that the file was cut short.
const backupMagic = "memcas backup\n"

type backupHead struct {
	lastToken uint64
	settings  Settings // PinBytes is the budget then in force
}

// writeBackup needs m.mu held.
func (m *machine) writeBackup(w io.Writer) error {
	settings := m.settings()
	settings.PinBytes = m.replica.Stats().Limit
	var e encoder
	e.uint(m.replica.LastToken())
	e.settings(settings)
	if _, err := w.Write(append([]byte(backupMagic), frame(e)...)); err != nil {
		return err
	}
	e = e[:0]
	for item, err := range m.replica.Scan(true) {
		if err == nil && len(e) >= commandBytes {
			err, e = writeFrame(w, e), e[:0]
		}
		if err != nil {
			return err
		}
		e.op(&store.Op{Kind: store.Set, Key: []byte(item.Key), Value: item.Value, Flags: item.Flags, TTL: item.TTL})
	}
	if len(e) > 0 {
		if err := writeFrame(w, e); err != nil {
			return err
		}
	}
	return writeFrame(w, nil)
}

// readBackup reads a whole backup and no further, passing its items to visit.
func readBackup(r io.Reader, visit func([]store.Op) error) (backupHead, error) {
	magic := make([]byte, len(backupMagic))
	if _, err := io.ReadFull(r, magic); err != nil || string(magic) != backupMagic {
		return backupHead{}, errors.Join(fmt.Errorf("%w: it is not a memcas backup", ErrDamaged), err)
	}
	payload, err := readStored(r)
	if err != nil {
		return backupHead{}, err
	}
	d := decoder{rest: payload}
	head := backupHead{lastToken: d.upTo(math.MaxInt64), settings: d.settings()}
	for ops := []store.Op(nil); d.err == nil; {
		if d.rest, err = readStored(r); err != nil || !d.more() {
			return head, err
		}
		ops = d.ops(ops[:0])
		if slices.ContainsFunc(ops, func(op store.Op) bool { return op.Kind != store.Set || op.Mode != 0 }) {
			d.fail()
		}
		if d.err == nil {
			d.err = visit(ops)
		}
	}
	return head, d.err
}

// copyBackup copies one backup, and verifies it on the way.
func copyBackup(w io.Writer, r io.Reader) (head backupHead, items int, err error) {
	head, err = readBackup(io.TeeReader(r, w), func(ops []store.Op) error {
		items += len(ops)
		return nil
	})
	return head, items, err
}

// sendBackup answers a request for a backup.
func (g *group) sendBackup(w io.Writer) error {
	err := g.catchUp()
	if err == nil {
		err = g.folder.needRoom(g.machine.replica.Stats().Bytes + raftReserve)
	}
	if err != nil {
		return sendResult(w, err)
	}
	f, err := g.machine.spool(g.machine.writeBackup)
	if err != nil {
		return sendResult(w, err)
	}
	if err = sendResult(w, nil); err == nil {
		_, err = io.Copy(w, f)
	}
	return errors.Join(err, f.Close())
}

// restore passes a backup through the log in parts, and then has one entry put
// it in place. Raft's own Restore bypasses consensus: a leader that died half
// way would leave the nodes with different data.
func (g *group) restore(r io.Reader, replace bool) error {
	if !replace && g.machine.replica.Stats().Items > 0 {
		return errNotEmpty
	}
	parts := &stager{g: g}
	head, _, err := copyBackup(parts, r)
	if err == nil {
		err = parts.flush()
	}
	if err == nil && g.machine.settings().PinBytes == 0 { // a new folder, opened by Admin
		err = g.queue.submit(head.settings.command(), requestTimeout).err()
	}
	if err != nil {
		_ = (&stager{g: g}).flush() // frees the parts; failing that, the next term does
		return err
	}
	c := numberCommand(cmdRestore, 0)
	if replace {
		c = numberCommand(cmdRestore, 1)
	}
	if err := g.queue.submit(c, 10*time.Minute).err(); err != nil {
		return err
	}
	g.log.Info("restored the pinned keys from a backup", "items", g.machine.replica.Stats().Items)
	return nil
}

// A stager is a writer into the machine's staging area.
type stager struct {
	g       *group
	offset  int
	pending []byte
}

func (s *stager) Write(p []byte) (int, error) {
	if s.pending = append(s.pending, p...); len(s.pending) < entryBytes {
		return len(p), nil
	}
	return len(p), s.flush()
}

func (s *stager) flush() error {
	e := encoder{cmdStage}
	e.uint(uint64(s.offset))
	e.bytes(s.pending)
	s.offset, s.pending = s.offset+len(s.pending), s.pending[:0]
	return s.g.queue.submit(command(e), requestTimeout).err()
}

var errNotEmpty = errors.New("there are pinned keys already, which a restore would drop; ask to replace them")

func (m *machine) stage(offset uint64, part []byte) error {
	if offset == 0 {
		m.staged = nil
	}
	// An item takes fewer bytes in a backup than in the budget, or not many more.
	limit := m.replica.Stats().Limit
	if m.settings().PinBytes != 0 && int64(len(m.staged)) > 2*limit+entryBytes {
		return fmt.Errorf("the backup does not fit in a pinned memory of %d bytes", limit)
	}
	if offset != uint64(len(m.staged)) {
		return errors.New("a change of leader interrupted the restore")
	}
	m.staged = append(m.staged, part...)
	return nil
}

// restoreStaged replaces all items by the staged backup's, or changes nothing.
// They are written anew, so each key's token rises.
func (m *machine) restoreStaged(replace bool, en *entry) error {
	backup := m.staged
	m.staged = nil
	if !replace && m.replica.Stats().Items > 0 {
		return errNotEmpty
	}
	trial, err := store.NewReplica(m.replica.Stats().Limit, m.settings().MaxValue)
	if err != nil {
		return err
	}
	head, err := m.fill(trial, backup, en.now, 0)
	if err := errors.Join(err, trial.Close()); err != nil {
		return err
	}
	var keys []string
	for item, err := range m.replica.Scan(false) {
		if err != nil {
			return err
		}
		keys = append(keys, item.Key)
	}
	slices.Sort(keys) // the order of a scan differs between nodes
	var b store.Batch
	for _, key := range keys {
		b.Reset()
		b.Ops = append(b.Ops, store.Op{Kind: store.Delete, Mode: store.Uncounted, Key: []byte(key)})
		m.replica.Apply(&b, en.now, 0)
	}
	floor := max(head.lastToken, m.replica.LastToken()) + tokenLeap
	m.replica.Apply(nil, en.now, floor)
	_, err = m.fill(m.replica, backup, en.now, floor)
	return err
}

func (m *machine) fill(r *store.Replica, backup []byte, now time.Duration, floor uint64) (backupHead, error) {
	settings := m.settings()
	return readBackup(bytes.NewReader(backup), func(ops []store.Op) error {
		for i := range ops {
			ops[i].Mode = store.Uncounted
		}
		b := store.Batch{Ops: ops}
		r.Apply(&b, now, floor)
		for i, result := range b.Results {
			switch key := ops[i].Key; {
			case !settings.pins(key):
				return fmt.Errorf("the backup holds %q, which has none of the prefixes %q", key, settings.PinPrefixes)
			case result.Status == store.NoMemory:
				return fmt.Errorf("the backup does not fit in a pinned memory of %d bytes", r.Stats().Limit)
			case result.Status != store.OK:
				return fmt.Errorf("the backup holds %q with %d bytes, which this server does not take", key, len(ops[i].Value))
			}
		}
		return nil
	})
}
