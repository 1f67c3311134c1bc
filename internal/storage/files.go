package storage

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/cockroachdb/pebble/v2/record"

	"github.com/memcas/memcas/internal/codec"
)

const (
	identityFile = "identity"
	manifestFile = "manifest"
	reserveDir   = "reserve"
	logDir       = "log"
	// Release 0.1.0 refuses a folder that has this name and lacks its own log.
	snapshotsDir = "snapshots"
	spareSuffix  = ".spare"
	oldSuffix    = ".old"

	dirMode  = 0o700
	fileMode = 0o600
)

func (f *Folder) path(name string) string { return filepath.Join(f.dir, name) }

// openListed opens a file that the folder must have.
func (f *Folder) openListed(name string) (*os.File, error) {
	file, err := os.Open(f.path(name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, damaged(name, "the file is missing")
	}
	return file, err
}

// readRecord reads the next record into buf. It returns io.EOF after the last one.
func readRecord(records *record.Reader, buf *bytes.Buffer) error {
	buf.Reset()
	r, err := records.Next()
	if err != nil {
		return err
	}
	_, err = buf.ReadFrom(r)
	return err
}

// isSystemError tells an error of the operating system from an invalid record.
func isSystemError(err error) bool {
	_, ok := errors.AsType[*fs.PathError](err)
	return ok
}

// readError explains why a record that must exist could not be read.
func readError(name string, err error) error {
	if isSystemError(err) {
		return err
	}
	return damaged(name, "a checksum is wrong, or the file ends early")
}

// A document is the content of a small file, or the header of a snapshot.
type document[T any] struct {
	Format  byte `json:"format"`
	Content T    `json:"content"`
}

func writeDocument[T any](records *record.Writer, content T) error {
	data, err := json.Marshal(document[T]{codec.Format, content})
	if err != nil {
		return err
	}
	_, err = records.WriteRecord(data)
	return err
}

func readDocument[T any](name string, records *record.Reader) (content T, err error) {
	var buf bytes.Buffer
	if err := readRecord(records, &buf); err != nil {
		return content, readError(name, err)
	}
	var doc document[json.RawMessage]
	if err := json.Unmarshal(buf.Bytes(), &doc); err != nil {
		return content, damaged(name, "%v", err)
	}
	if err := codec.CheckVersion(doc.Format); err != nil {
		return content, fmt.Errorf("%s: %w", name, err)
	}
	if err := json.Unmarshal(doc.Content, &content); err != nil {
		return content, damaged(name, "%v", err)
	}
	return content, nil
}

func readSmallFile[T any](f *Folder, name string) (content T, err error) {
	file, err := f.openListed(name)
	if err != nil {
		return content, err
	}
	defer file.Close()
	return readDocument[T](name, record.NewReader(file, 0))
}

// errUnsynced means that a file was replaced, but a crash may bring the old one back.
var errUnsynced = errors.New("cannot sync the folder")

// writeSmallFile replaces a file in one step. The old file becomes the spare, over
// which the next call writes. So it needs no new block on a full disk.
func writeSmallFile[T any](f *Folder, name string, content T) error {
	var buf bytes.Buffer
	err := writeDocument(record.NewWriter(&buf), content)
	if err != nil {
		return err
	}
	path, spare, old := f.path(name), f.path(name+spareSuffix), f.path(name+oldSuffix)
	err = writeInPlace(spare, buf.Bytes())
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		f.freeSomeReserve()
		err = writeInPlace(spare, buf.Bytes())
	}
	if err != nil {
		return err
	}
	// A second name keeps the rename from freeing the old file's block.
	os.Remove(old) // a crash may have left it
	isKept := os.Link(path, old) == nil
	err = os.Rename(spare, path)
	if err != nil {
		return err
	}
	err = f.lock.Sync()
	if err != nil {
		return fmt.Errorf("%w: %w", errUnsynced, err)
	}
	if isKept {
		_ = os.Rename(old, spare) // without a spare, the next call makes one
	}
	return nil
}

// writeInPlace gives a file new content in the blocks that it has, and syncs it.
func writeInPlace(path string, data []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, fileMode)
	if err != nil {
		return err
	}
	defer file.Close() // Sync reports any error that Close could report
	_, err = file.Write(data)
	if err == nil {
		err = file.Truncate(int64(len(data)))
	}
	if err != nil {
		return err
	}
	return file.Sync()
}

// exists also reports true for a path that cannot be examined, because data
// that cannot be seen is not the same as no data.
func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR)
}

// makeDir is os.MkdirAll, with each new name on disk before it returns.
func makeDir(dir string) error {
	_, err := os.Stat(dir)
	if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	parent := filepath.Dir(filepath.Clean(dir))
	if err := makeDir(parent); err != nil {
		return err
	}
	if err := os.Mkdir(dir, dirMode); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return SyncPath(parent)
}

// SyncPath puts a file's content, or the names in a folder, on disk.
func SyncPath(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}
