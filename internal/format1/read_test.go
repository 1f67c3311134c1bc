package format1

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"path/filepath"
	"strings"
	"testing"

	"github.com/vmihailenco/msgpack/v5"
	"go.etcd.io/bbolt"

	"github.com/memcas/memcas/internal/codec"
)

// writeFolder writes a folder of the node a, in the term 3, with more small values.
// Each word of log is a term and then n for a no-op, b for a barrier, c for a command,
// or = and the IDs of the voters.
func writeFolder(t *testing.T, cluster, log string, values map[string][]byte) string {
	dir := t.TempDir()
	db, err := bbolt.Open(filepath.Join(dir, databaseFile), 0o600, &bbolt.Options{NoSync: true})
	must(t, err)
	tx, err := db.Begin(true)
	must(t, err)
	conf, err := tx.CreateBucket([]byte(confBucket))
	must(t, err)
	logs, err := tx.CreateBucket([]byte(logBucket))
	must(t, err)

	var identity codec.Encoder
	identity.Text("a")
	identity.Text(cluster)
	must(t, conf.Put([]byte(identityKey), frame(identity)))
	must(t, conf.Put([]byte(termKey), frame(bigEndian(3))))
	for key, value := range values {
		must(t, conf.Put([]byte(key), frame(value)))
	}
	words := strings.Fields(log)
	for i, word := range words {
		putRecord(t, logs, parseRecord(t, uint64(i+1), word))
	}
	putRecord(t, logs, record{Index: endIndex, Type: typeNoop, Data: []byte{byte(len(words))}})
	must(t, errors.Join(tx.Commit(), db.Close()))
	return dir
}

func bigEndian(n uint64) []byte { return binary.BigEndian.AppendUint64(nil, n) }

func frame(payload []byte) []byte {
	f := append(binary.BigEndian.AppendUint32([]byte{version}, uint32(len(payload))), payload...)
	return binary.BigEndian.AppendUint32(f, crc32.Checksum(f, castagnoli))
}

func parseRecord(t *testing.T, index uint64, word string) record {
	r := record{Index: index, Term: uint64(word[0] - '0')}
	r.Type = map[byte]uint8{'n': typeNoop, 'b': typeBarrier, 'c': typeCommand, '=': typeMembership}[word[1]]
	switch r.Type {
	case typeCommand:
		r.Data = []byte{version, 0, byte(r.Term), 0, 0}
	case typeMembership:
		var servers []map[string]string
		for _, id := range word[2:] {
			servers = append(servers, map[string]string{"ID": string(id), "Address": string(id) + "@host:1"})
		}
		var err error
		r.Data, err = msgpack.Marshal(map[string][]map[string]string{"Servers": servers})
		must(t, err)
	}
	return r
}

func putRecord(t *testing.T, logs *bbolt.Bucket, r record) {
	r.Extensions = r.wantedExtensions()
	data, err := msgpack.Marshal(r)
	must(t, err)
	must(t, logs.Put(bigEndian(r.Index), data))
}

func TestCommitIndex(t *testing.T) {
	for log, want := range map[string]uint64{
		"":                           0,
		"1=abc":                      1,
		"1=abc 2n 2b":                1,
		"1=abc 2n 2b 2c":             3,
		"1=abc 2n 2b 2c 2c":          4,
		"1=abc 2n 2b 2c 3n 3b":       3, // a later leader's entries prove nothing until one commits
		"1=abc 2n 2b 2c 3n 3b 3c":    6,
		"1=abc 2n 2b 2c 2=ab":        3, // a membership did not wait for a command
		"1=abc 2n 2b 2=ab 2c":        3, // nor a command for a membership
		"1=abc 2n 2b 2=ab 2c 2c":     5,
		"1=a 2n 2b 2=ab 2=abc":       4,
		"1=a 2n 2b 2c":               4,
		"1=ab 2n 2b 2=a":             4,
		"1=ab 2n 2b 2=b":             1,
		"1=a 2n 2b 2c 2=ab 2c 3n 3b": 4,
	} {
		n := mustStart(t, writeFolder(t, "b", log, nil))
		last := n.Snapshot.Index + uint64(len(n.Entries))
		if n.Snapshot.Index != want || n.HardState.GetCommit() != want || last != uint64(len(strings.Fields(log))) {
			t.Errorf("%q: committed up to %d of %d, want %d", log, n.Snapshot.Index, last, want)
		}
	}
}

func TestVote(t *testing.T) {
	for name, c := range map[string]struct {
		values map[string][]byte
		want   uint64
	}{
		"never voted":     {nil, 0},
		"in this term":    {map[string][]byte{voteTermKey: bigEndian(3), candidateKey: []byte("c@host:1")}, 0xc},
		"in an old term":  {map[string][]byte{voteTermKey: bigEndian(2), candidateKey: []byte("c@host:1")}, 0},
		"spent on nobody": {map[string][]byte{voteTermKey: bigEndian(3), candidateKey: []byte("nobody")}, 0xa},
	} {
		state := mustStart(t, writeFolder(t, "b", "1=abc", c.values)).HardState
		if state.GetTerm() != 3 || state.GetVote() != c.want {
			t.Errorf("%s: got %v, want the vote %x", name, state, c.want)
		}
	}
}

func TestCrashWhileFounding(t *testing.T) {
	before := mustStart(t, writeFolder(t, "", "", nil))
	if before.id.Cluster != 0 || before.HardState.GetTerm() != 0 {
		t.Errorf("before the first entry: %+v, %v", before.id, before.HardState)
	}
	after := mustStart(t, writeFolder(t, "", "1=abc", nil))
	if after.id.Cluster != 0xa || len(after.members) != 3 || after.members[1].Addr != "host:1" {
		t.Errorf("after the first entry: %+v, %v", after.id, after.members)
	}
}
