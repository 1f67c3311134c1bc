package storage

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
	"unsafe"

	"go.etcd.io/raft/v3/raftpb"
)

const (
	segmentSuffix = ".log"

	// Each segment is twice as large as the one before, so a node that writes little stays small.
	minSegmentSize = 128 << 10
	maxSegmentSize = 4 << 20

	// pageSize is the unit of direct I/O: addresses, offsets and lengths are multiples of it.
	pageSize = 4 << 10
	// fillStep is how many zeros are written at a time. A commit may have to wait for one step.
	fillStep = 256 << 10

	markSize = 8
)

// A segment is one file of the log. It is filled with zeros before it is used,
// because a sync is much faster if it does not have to grow the file.
type segment struct {
	Number uint64 `json:"number"`
	Size   int64  `json:"size"` // as it was created; a record that does not fit makes it grow
	// Mark ends each record. It is random, so no user's value contains it.
	Mark []byte `json:"mark"`

	maxIndex atomic.Uint64 // the highest index of an entry that it may hold
}

func (s *segment) name() string {
	return filepath.Join(logDir, fmt.Sprintf("%010d%s", s.Number, segmentSuffix))
}

func (s *segment) noteEntries(entries []*raftpb.Entry) {
	if len(entries) > 0 {
		s.maxIndex.Store(max(s.maxIndex.Load(), entries[len(entries)-1].GetIndex()))
	}
}

func newSegment(number uint64, size int64) *segment {
	s := &segment{Number: number, Size: size, Mark: make([]byte, markSize)}
	rand.Read(s.Mark)
	for i := range s.Mark {
		s.Mark[i] |= 0x81 // so that no byte of it looks blank, even with one bit flipped
	}
	return s
}

// writeBlank fills a segment's file with zeros, and makes the file if need be.
// The caller then lists it in the manifest.
func (f *Folder) writeBlank(ctx context.Context, s *segment) error {
	file, err := openDurable(f.path(s.name()), os.O_CREATE)
	if err == nil {
		err = errors.Join(writeZeros(ctx, file, 0, s.Size), file.Truncate(s.Size), file.Sync(), file.Close())
	}
	if err == nil {
		err = SyncPath(f.path(logDir))
	}
	if err != nil {
		f.retire([]string{s.name()})
	}
	return err
}

// zeros is never written to, so it takes no resident memory.
var zeros = alignedBuffer(fillStep)

func writeZeros(ctx context.Context, file *os.File, from, to int64) error {
	for offset := from; offset < to; offset += fillStep {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := writeDurable(file, zeros[:min(fillStep, to-offset)], offset); err != nil {
			return err
		}
	}
	return nil
}

// alignedBuffer returns memory that direct I/O accepts.
func alignedBuffer(size int) []byte {
	buf := make([]byte, size+pageSize)
	skip := int(-uintptr(unsafe.Pointer(&buf[0])) % pageSize)
	return buf[skip : skip+size : skip+size]
}

func roundDown(offset int64) int64 { return offset / pageSize * pageSize }
func roundUp(offset int64) int64   { return roundDown(offset + pageSize - 1) }
