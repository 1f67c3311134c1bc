package cluster

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"log/slog"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
)

// Where Raft keeps its term, and its last vote.
var (
	termKey      = []byte("CurrentTerm")
	voteTermKey  = []byte("LastVoteTerm")
	candidateKey = []byte("LastVoteCand")
)

// logStore is Raft's log and stable store: BoltDB, with a version and a checksum
// on every record, which BoltDB has only on its first two pages.
type logStore struct {
	*raftboltdb.BoltStore
	needRoom func(int64) error
	onStore  func([]*raft.Log) // if set, called as a write begins
	log      *slog.Logger
	stopping context.Context

	writing          sync.Mutex // keeps the end mark true
	syncs, syncNanos atomic.Uint64
	fault            atomic.Pointer[error] // of the last write, or nil
	termLost         atomic.Bool           // see SetUint64
}

// IsMonotonic has Raft drop the whole log when it installs a leader's snapshot.
// Otherwise entries that were never committed could stay, before a gap.
func (*logStore) IsMonotonic() bool { return true }

// seal returns a copy of l with a version and a checksum.
func seal(l *raft.Log) *raft.Log {
	e := encoder{formatVersion}
	e.uint(l.Index)
	e.uint(l.Term)
	e.uint(uint64(l.Type))
	sum := crc32.Update(crc32.Checksum(e, castagnoli), castagnoli, l.Data)
	return &raft.Log{
		Index: l.Index, Term: l.Term, Type: l.Type, Data: l.Data,
		Extensions: binary.BigEndian.AppendUint32([]byte{formatVersion}, sum),
	}
}

// endMark is a record after all others that says which is the last. Without it,
// damage that hid the newest entries would look like a shorter log.
func endMark(last uint64) *raft.Log {
	var e encoder
	e.uint(last)
	return seal(&raft.Log{Index: endIndex, Type: raft.LogNoop, Data: e})
}

const endIndex = math.MaxUint64

// bounds returns the first and last index, which are zero for an empty log.
func (s *logStore) bounds() (first, last uint64, err error) {
	var mark raft.Log
	if err := s.GetLog(endIndex, &mark); err != nil {
		return 0, 0, fmt.Errorf("the end of the log: %w", err)
	}
	d := decoder{rest: mark.Data}
	last = d.uint()
	if first, err = s.BoltStore.FirstIndex(); first > last && last != 0 {
		err = fmt.Errorf("%w: the entries up to %d are missing", ErrDamaged, last)
	}
	return min(first, last), last, errors.Join(err, d.err)
}

func (s *logStore) FirstIndex() (uint64, error) {
	first, _, err := s.bounds()
	return first, err
}

func (s *logStore) LastIndex() (uint64, error) {
	_, last, err := s.bounds()
	return last, err
}

// DeleteRange drops the start of the log or its end. For the end, moving the
// mark is the step that counts; the next start drops what a crash leaves past it.
func (s *logStore) DeleteRange(from, to uint64) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	first, last, err := s.bounds()
	if err == nil && from <= last && to >= last {
		if last = from - 1; from <= first {
			last = 0
		}
		to, err = endIndex-1, s.BoltStore.StoreLog(endMark(last))
	}
	if err != nil {
		return err
	}
	return s.BoltStore.DeleteRange(from, to)
}

func (s *logStore) StoreLog(l *raft.Log) error { return s.StoreLogs([]*raft.Log{l}) }

func (s *logStore) StoreLogs(logs []*raft.Log) error {
	return s.note(s.storeLogs(logs))
}

func (s *logStore) storeLogs(logs []*raft.Log) error {
	if s.termLost.Load() {
		return errClosed
	}
	sealed, size := make([]*raft.Log, 0, len(logs)+1), 0
	for _, l := range logs {
		if l.Type == raft.LogCommand {
			if _, err := decodeEntry(l.Data); err != nil {
				return err
			}
			size += len(l.Data)
		}
		sealed = append(sealed, seal(l))
	}
	sealed = append(sealed, endMark(logs[len(logs)-1].Index))
	if size > 0 { // Raft's own records may use its reserve
		if err := s.needRoom(int64(size) + raftReserve); err != nil {
			return err
		}
	}
	if s.onStore != nil {
		s.onStore(logs)
	}
	s.writing.Lock()
	defer s.writing.Unlock()
	start := time.Now()
	err := s.BoltStore.StoreLogs(sealed)
	s.syncs.Add(1)
	s.syncNanos.Add(uint64(time.Since(start)))
	return err
}

func (s *logStore) GetLog(index uint64, l *raft.Log) error {
	if err := s.BoltStore.GetLog(index, l); err != nil {
		return err
	}
	if l.Index != index || !bytes.Equal(l.Extensions, seal(l).Extensions) {
		return fmt.Errorf("%w: wrong checksum", ErrDamaged)
	}
	l.Extensions = nil
	return nil
}

func (s *logStore) Set(key, value []byte) error { return s.note(s.BoltStore.Set(key, frame(value))) }

func (s *logStore) Get(key []byte) ([]byte, error) {
	value, err := s.BoltStore.Get(key)
	if err != nil {
		return nil, err // unwrapped, since Raft compares its text
	}
	return readStored(bytes.NewReader(value))
}

// SetUint64 waits for the disk to take a term, because an error would make Raft
// panic, and the cache keys with it. Meanwhile the node takes no part in the
// cluster. If the node stops first, the term is given up, and with it the right
// to store a vote or an entry.
func (s *logStore) SetUint64(key []byte, n uint64) error {
	isTerm := bytes.Equal(key, termKey)
	if s.termLost.Load() && !isTerm {
		return errClosed
	}
	if old, err := s.GetUint64(key); err == nil && old == n {
		return nil // as at every start, which thus does not wait
	}
	// Raft stores a vote's term and then its candidate. A crash in between would
	// give the new vote to the last candidate, however short its log.
	if bytes.Equal(key, voteTermKey) {
		if err := s.Set(candidateKey, []byte("nobody")); err != nil {
			return err
		}
	}
	for {
		err := s.Set(key, binary.BigEndian.AppendUint64(nil, n))
		if err == nil || !isTerm || n == 1 { // the first term is the founding, which can fail
			return err
		}
		if !sleep(s.stopping, 200*time.Millisecond) {
			s.termLost.Store(true)
			return nil
		}
	}
}

func (s *logStore) GetUint64(key []byte) (uint64, error) {
	value, err := s.Get(key)
	if err != nil {
		return 0, err
	}
	if len(value) != 8 {
		return 0, errMalformed
	}
	return binary.BigEndian.Uint64(value), nil
}

// note remembers how a write went, and logs the start of a run of failures.
func (s *logStore) note(err error) error {
	if err == nil {
		s.fault.Store(nil)
	} else if s.fault.Swap(&err) == nil && s.stopping.Err() == nil {
		s.log.Error("cannot write the log of pinned keys", "error", err)
	}
	return err
}
