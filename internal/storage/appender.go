package storage

import (
	"context"
	"errors"
	"io"
	"os"

	"github.com/cockroachdb/pebble/v2/record"
)

const (
	// blockSize and chunkHeaderSize are fixed by the format of package record.
	blockSize       = 32 << 10
	chunkHeaderSize = 7

	// A record that is larger than bufferSize takes more than one write.
	bufferSize = 2 << 20
)

// An appender adds records to one segment. After an error it must be closed.
type appender struct {
	file    *os.File
	records *record.Writer
	pages   pageWriter
}

// openAppender continues a segment at offset. If dirty is set, it first clears
// whatever an unfinished write left after offset. It uses buf as its buffer.
func openAppender(path string, s *segment, offset int64, dirty bool, buf []byte) (*appender, error) {
	file, err := openDurable(path, 0)
	if err != nil {
		return nil, err
	}
	a := &appender{file: file}
	a.records = record.NewWriter(&a.pages)
	err = a.seek(offset, buf)
	if err == nil && dirty {
		err = a.clearTail(s)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return a, nil
}

func (a *appender) seek(offset int64, buf []byte) error {
	// A record.Writer starts at the beginning of a block. A filler record, which
	// never reaches the file, brings it to the right place in the block.
	a.pages = pageWriter{file: a.file, buf: buf[:0]}
	if used := offset % blockSize; used > 0 {
		if _, err := a.records.WriteRecord(zeros[:max(used-chunkHeaderSize, 0)]); err != nil {
			return err
		}
	}
	start := roundDown(offset)
	a.pages.start = start
	a.pages.buf = buf[:offset-start]
	if offset == start {
		return nil
	}
	n, err := a.file.ReadAt(buf[:pageSize], start)
	if errors.Is(err, io.EOF) && n >= len(a.pages.buf) {
		return nil
	}
	return err
}

// clearTail makes the segment blank after the last record. It needs no free space.
func (a *appender) clearTail(s *segment) error {
	end := roundUp(a.offset())
	if err := a.file.Truncate(max(s.Size, end)); err != nil {
		return err
	}
	if err := writeZeros(context.Background(), a.file, end, s.Size); err != nil {
		return err
	}
	if a.offset() < end {
		if err := a.pages.sync(); err != nil {
			return err
		}
	}
	return a.file.Sync()
}

// offset returns the end of the last record.
func (a *appender) offset() int64 { return a.pages.start + int64(len(a.pages.buf)) }

// append returns when the record is on disk.
func (a *appender) append(data []byte) error {
	if _, err := a.records.WriteRecord(data); err != nil {
		return err
	}
	return a.pages.sync()
}

// A pageWriter turns a stream of bytes into writes of whole pages. It writes the
// last, partly filled page again with each sync.
type pageWriter struct {
	file  *os.File
	start int64  // the offset of buf in the file
	buf   []byte // aligned, and never reallocated
}

func (w *pageWriter) Write(p []byte) (int, error) {
	if len(w.buf)+len(p) > cap(w.buf) { // p is at most one block
		if err := w.sync(); err != nil {
			return 0, err
		}
	}
	w.buf = append(w.buf, p...)
	return len(p), nil
}

func (w *pageWriter) sync() error {
	used := int64(len(w.buf))
	pages := w.buf[:roundUp(max(used, 1))]
	clear(pages[used:])
	if err := writeDurable(w.file, pages, w.start); err != nil {
		return err
	}
	full := roundDown(used)
	if full > 0 {
		w.buf = w.buf[:copy(w.buf, w.buf[full:])]
		w.start += full
	}
	return nil
}
