package machine

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/memcas/memcas/internal/codec"
	"github.com/memcas/memcas/store"
)

// A backup is backupMagic and then frames: a head, the body in parts, and an empty
// frame, whose absence shows that the file was cut short. The body is a snapshot of
// the replica. In format 1 it is a list of Set operations.
const backupMagic = "memcas backup\n"

// BackupInfo describes a backup.
type BackupInfo struct {
	Items    int64
	Settings Settings // PinBytes is the budget that was in force

	format    byte
	lastToken uint64
}

// A Backup is the pinned keys at one instant, with their holds, queues and receipts.
// Like a [Snapshot], it does not stop the machine, and must be closed.
type Backup struct {
	info  BackupInfo
	items *store.Snapshot
}

// Backup captures the pinned keys.
func (m *Machine) Backup() *Backup {
	stats := m.replica.Stats()
	info := BackupInfo{Items: stats.Items, Settings: m.Settings(), lastToken: m.replica.LastToken()}
	info.Settings.PinBytes = stats.Limit
	return &Backup{info, m.replica.Snapshot()}
}

// Write writes the backup. It may be called once.
func (b *Backup) Write(w io.Writer) error {
	var e codec.Encoder
	e.Uint(b.info.lastToken)
	e.Uint(uint64(b.info.Items))
	b.info.Settings.encode(&e)
	if _, err := io.WriteString(w, backupMagic); err != nil {
		return err
	}
	if err := codec.WriteFrame(w, e); err != nil {
		return err
	}
	body := bufio.NewWriterSize(frameWriter{w}, CommandBytes)
	if _, err := b.items.WriteTo(body); err != nil {
		return err
	}
	if err := body.Flush(); err != nil {
		return err
	}
	return codec.WriteFrame(w, nil)
}

// Close frees what the backup holds.
func (b *Backup) Close() { b.items.Close() }

// A frameWriter makes a frame of each write.
type frameWriter struct{ w io.Writer }

func (f frameWriter) Write(p []byte) (int, error) {
	if err := codec.WriteFrame(f.w, p); err != nil {
		return 0, err
	}
	return len(p), nil
}

// CopyBackup copies one backup of any format, verifies its checksums on the way, and
// reads no further than its end.
func CopyBackup(w io.Writer, r io.Reader) (BackupInfo, error) {
	body, err := openBackup(io.TeeReader(r, w))
	if err != nil {
		return BackupInfo{}, err
	}
	if body.info.format == format1 {
		err = body.eachFormat1Part(func(ops []store.Op) error {
			body.info.Items += int64(len(ops))
			return nil
		})
	} else {
		_, err = io.Copy(io.Discard, body)
	}
	return body.info, err
}

// A backupBody reads the frames after a backup's head as one stream.
type backupBody struct {
	info  BackupInfo
	r     io.Reader
	part  []byte // what is left of the last frame
	ended bool
}

func openBackup(r io.Reader) (*backupBody, error) {
	magic, err := io.ReadAll(io.LimitReader(r, int64(len(backupMagic))))
	if err != nil {
		return nil, err
	}
	if string(magic) != backupMagic {
		return nil, fmt.Errorf("%w: it is not a memcas backup", codec.ErrDamaged)
	}
	format, head, err := codec.ReadFrame(r)
	if err != nil {
		return nil, err
	}
	d := &codec.Decoder{Rest: head}
	info := BackupInfo{format: format, lastToken: d.UpTo(math.MaxInt64)}
	if format != format1 {
		info.Items = int64(d.UpTo(math.MaxInt64))
	}
	info.Settings = decodeSettings(d)
	return &backupBody{info: info, r: r}, d.Err
}

// nextPart reads a frame, and gives [io.EOF] at the empty one.
func (b *backupBody) nextPart() (err error) {
	if !b.ended {
		_, b.part, err = codec.ReadFrame(b.r)
		b.ended = err == nil && len(b.part) == 0
	}
	if b.ended {
		return io.EOF
	}
	return err
}

func (b *backupBody) Read(p []byte) (int, error) {
	if len(b.part) == 0 {
		if err := b.nextPart(); err != nil {
			return 0, err
		}
	}
	n := copy(p, b.part)
	b.part = b.part[n:]
	return n, nil
}

// eachFormat1Part passes the items of a format 1 backup to visit, as Set operations.
func (b *backupBody) eachFormat1Part(visit func([]store.Op) error) error {
	var ops []store.Op
	for {
		if err := b.nextPart(); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		d := &codec.Decoder{Rest: b.part}
		ops = decodeOps(d, ops[:0], format1)
		if d.Err != nil || slices.ContainsFunc(ops, func(op store.Op) bool { return op.Kind != store.Set || op.Mode != 0 }) {
			return codec.ErrMalformed
		}
		if err := visit(ops); err != nil {
			return err
		}
	}
}
