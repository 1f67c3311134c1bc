package format1

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"hash/fnv"
	"io"
	"math"
	"os"
	"runtime/debug"
	"time"

	"github.com/vmihailenco/msgpack/v5"
	"go.etcd.io/bbolt"

	"github.com/memcas/memcas/internal/codec"
)

const (
	databaseFile = "raft.db"
	version      = 1

	// The bucket of small values, and its keys.
	confBucket   = "conf"
	identityKey  = "memcas"
	termKey      = "CurrentTerm"
	voteTermKey  = "LastVoteTerm"
	candidateKey = "LastVoteCand"

	logBucket = "logs"
	// endIndex is the key of a record that holds the log's last index.
	endIndex = math.MaxUint64

	// migratedBucket exists only in the file that marks a folder of format 2.
	migratedBucket = "migrated"
)

// The types of a record.
const (
	typeCommand    = 0
	typeNoop       = 1
	typeBarrier    = 4
	typeMembership = 5
)

// A record is one entry of the log. The names of its fields are those in the file.
type record struct {
	Index, Term uint64
	Type        uint8
	Data        []byte
	Extensions  []byte // the version and a checksum
}

func damaged(format string, args ...any) error {
	return fmt.Errorf("%w: %s", codec.ErrDamaged, fmt.Sprintf(format, args...))
}

// A database is raft.db, open for reading.
type database struct{ tx *bbolt.Tx }

// viewDatabase calls read with the open file. BoltDB trusts the file that it maps,
// so viewDatabase turns a panic into an error.
func viewDatabase(path string, read func(database) error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("%s: %w", databaseFile, damaged("%v", p))
		}
	}()
	if err := checkMetaPages(path); err != nil {
		return fmt.Errorf("%s: %w", databaseFile, err)
	}
	db, err := bbolt.Open(path, 0, &bbolt.Options{ReadOnly: true, Timeout: time.Second})
	if err != nil {
		return fmt.Errorf("%s: %w", databaseFile, err)
	}
	defer db.Close()
	return db.View(func(tx *bbolt.Tx) error { return read(database{tx}) })
}

// checkMetaPages verifies both of BoltDB's meta pages. If one is bad, BoltDB silently
// uses the other, and the last acknowledged write may be gone. A crash does not tear
// a meta page, because it fits in a sector.
func checkMetaPages(path string) error {
	const start, pageSizeAt, pagesAt, sumAt = 16, 8, 40, 56
	file, err := os.Open(path)
	if errors.Is(err, os.ErrNotExist) {
		return damaged("the file is missing")
	}
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	var pageSize int64
	for page := range int64(2) {
		var meta [sumAt + 8]byte
		_, err := file.ReadAt(meta[:], page*pageSize+start)
		if errors.Is(err, io.EOF) {
			return damaged("it ends early")
		}
		if err != nil {
			return err
		}
		sum := fnv.New64a()
		sum.Write(meta[:sumAt])
		if sum.Sum64() != binary.NativeEndian.Uint64(meta[sumAt:]) {
			return damaged("wrong checksum in page %d", page)
		}
		pageSize = int64(binary.NativeEndian.Uint32(meta[pageSizeAt:]))
		if int64(binary.NativeEndian.Uint64(meta[pagesAt:]))*pageSize > info.Size() {
			return damaged("it ends early")
		}
	}
	return nil
}

func (db database) get(bucket string, key []byte) []byte {
	b := db.tx.Bucket([]byte(bucket))
	if b == nil {
		return nil
	}
	return b.Get(key)
}

func (db database) isMigrated() bool { return db.tx.Bucket([]byte(migratedBucket)) != nil }

func (db database) has(key string) bool { return db.get(confBucket, []byte(key)) != nil }

// value returns the payload of one of the small values.
func (db database) value(key string) ([]byte, error) {
	payload, err := readFrame(bytes.NewReader(db.get(confBucket, []byte(key))))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", key, err)
	}
	return payload, nil
}

func readFrame(r io.Reader) ([]byte, error) {
	got, payload, err := codec.ReadFrame(r)
	if err == nil && got != version {
		err = damaged("a frame of format %d", got)
	}
	return payload, err
}

func (db database) number(key string) (uint64, error) {
	payload, err := db.value(key)
	if err != nil {
		return 0, err
	}
	if len(payload) != 8 {
		return 0, fmt.Errorf("%s: %w", key, codec.ErrMalformed)
	}
	return binary.BigEndian.Uint64(payload), nil
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// wantedExtensions returns what the record's Extensions must be.
func (r *record) wantedExtensions() []byte {
	head := codec.Encoder{version}
	head.Uint(r.Index)
	head.Uint(r.Term)
	head.Uint(uint64(r.Type))
	sum := crc32.Update(crc32.Checksum(head, castagnoli), castagnoli, r.Data)
	return binary.BigEndian.AppendUint32([]byte{version}, sum)
}

// record reads and verifies a record of the log.
func (db database) record(index uint64) (*record, error) {
	r := new(record)
	if msgpack.Unmarshal(db.get(logBucket, binary.BigEndian.AppendUint64(nil, index)), r) != nil {
		return nil, damaged("entry %d is missing or malformed", index)
	}
	if r.Index != index || !bytes.Equal(r.Extensions, r.wantedExtensions()) {
		return nil, damaged("entry %d has a wrong checksum", index)
	}
	return r, nil
}

// bounds returns the log's first and last index. Both are zero if it is empty.
// Records after the last index are left from a crash, and do not count.
func (db database) bounds() (first, last uint64, err error) {
	end, err := db.record(endIndex)
	if err != nil {
		return 0, 0, damaged("the end of the log is lost")
	}
	d := codec.Decoder{Rest: end.Data}
	last = d.Uint()
	if last == 0 {
		return 0, 0, d.Err
	}
	key, _ := db.tx.Bucket([]byte(logBucket)).Cursor().First()
	if len(key) != 8 || binary.BigEndian.Uint64(key) > last {
		return 0, 0, damaged("the entries up to %d are missing", last)
	}
	return binary.BigEndian.Uint64(key), last, nil
}

// writeMigratedDatabase writes a file that release 0.1.0 refuses as that of a newer memcas.
func writeMigratedDatabase(path string) error {
	if err := os.Remove(path); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	var identity bytes.Buffer
	if err := codec.WriteFrame(&identity, nil); err != nil {
		return err
	}
	db, err := bbolt.Open(path, 0o600, nil)
	if err != nil {
		return err
	}
	err = db.Update(func(tx *bbolt.Tx) error {
		for _, name := range []string{confBucket, logBucket, migratedBucket} {
			if _, err := tx.CreateBucket([]byte(name)); err != nil {
				return err
			}
		}
		return tx.Bucket([]byte(confBucket)).Put([]byte(identityKey), identity.Bytes())
	})
	return errors.Join(err, db.Close())
}
