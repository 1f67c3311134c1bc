package store

import (
	"bytes"
	"io"
	"reflect"
	"testing"
	"time"

	"github.com/memcas/memcas/store/internal/clock"
	"github.com/memcas/memcas/store/internal/snapformat"
)

// A busyWriter lets the table change each time that a snapshot writes a block.
type busyWriter struct {
	bytes.Buffer
	change func()
}

func (w *busyWriter) Write(p []byte) (int, error) {
	w.change()
	return w.Buffer.Write(p)
}

// records returns the items of a table's snapshot, and fails if a key comes twice.
func records(t *testing.T, from io.Reader) map[string]record {
	t.Helper()
	reader := snapformat.Reader{From: from}
	_, err := reader.ReadHeader(true)
	noError(t, err)
	found := map[string]record{}
	for {
		block, _, err := reader.ReadBlock(nil)
		noError(t, err)
		block = block[snapformat.BlockHeaderSize:]
		if len(block) == 0 {
			return found
		}
		for len(block) > 0 {
			var rec record
			block, err = rec.parse(block)
			noError(t, err)
			if _, twice := found[string(rec.key)]; twice {
				t.Fatalf("the snapshot has %q twice", rec.key)
			}
			found[string(rec.key)] = rec
		}
	}
}

// getRecord returns a copy of the item of a key that is present.
func getRecord(tb *table, key []byte) (rec record) {
	var r run
	tb.doKey(&r, key, func() Status {
		rec = record{r.header, key, r.shard.appendValue([]byte{}, r.item, r.header.Size)}
		return OK
	})
	return rec
}

func presentRecords(t *testing.T, tb *table) map[string]record {
	found := map[string]record{}
	for item, err := range tb.Scan(false) {
		noError(t, err)
		found[item.Key] = getRecord(tb, []byte(item.Key))
	}
	return found
}

func TestSnapshotsShowOneInstant(t *testing.T) {
	r := openReplica(t, 64<<20)
	tb := r.table.Load()
	w := newWorkload(1, PinPrefix, 3000, 30_000)
	w.tokenOf = func(string) uint64 { return 0 }
	for i := range 300 {
		r.Apply(&Batch{Ops: []Op{{Kind: Set, Key: []byte(keyOf(i)), Value: valueOf(i, 20_000)}}}, 0, 0)
	}
	change := func() {
		var b Batch
		for range 1000 {
			b.Ops = append(b.Ops, w.op())
		}
		b.Ops = append(b.Ops, Op{Kind: Delete, Key: []byte(keyOf(w.IntN(300)))})
		r.Apply(&b, r.Now()+20*time.Millisecond, 0)
	}
	var snapshots []*tableSnapshot
	var want []map[string]record
	for range 3 {
		change()
		tb.expireAll(r.Now()) // a snapshot may hold expired items, which a loader leaves out
		snapshots, want = append(snapshots, tb.openSnapshot()), append(want, presentRecords(t, tb))
	}
	for i, ts := range snapshots {
		out := busyWriter{change: change}
		n, err := ts.WriteTo(&out)
		noError(t, err)
		ts.Close()
		if n != int64(out.Len()) || !reflect.DeepEqual(records(t, &out), want[i]) {
			t.Errorf("snapshot %d differs from the table when it was opened", i)
		}
	}
}

func TestSnapshotOutlivesItsTable(t *testing.T) {
	r, err := NewReplica(1<<20, 100)
	noError(t, err)
	r.Apply(&Batch{Ops: []Op{{Kind: Set, Key: []byte("pin:a"), Value: []byte("v")}}}, 0, 0)
	tb := r.table.Load()
	ts := tb.openSnapshot()
	noError(t, r.Close())
	var out bytes.Buffer
	noError(t, errOf(ts.WriteTo(&out)))
	if got := records(t, &out); string(got["pin:a"].value) != "v" {
		t.Errorf("the snapshot holds %v", got)
	}
	ts.Close()
	if st := tb.Stats(); st.ArenaBytes != 0 {
		t.Errorf("the table still holds %+v", st)
	}
	wantError(t, errOf(tb.openSnapshot().WriteTo(&out)), ErrClosed)
}

func TestReadChangesNothing(t *testing.T) {
	r := openReplica(t, 1<<20)
	tb := r.table.Load()
	plain, lease, stale, absent := []byte("pin:plain"), []byte("pin:lease"), []byte("pin:stale"), []byte("pin:absent")
	r.Apply(&Batch{Ops: []Op{
		{Kind: Set, Key: plain, Value: []byte("v")},
		{Kind: Set, Key: lease, TTL: 10 * time.Second},
		{Kind: Set, Key: stale},
		{Kind: Delete, Key: stale, Mode: Invalidate},
	}}, 0, 0)
	before := presentRecords(t, tb)
	var answered uint64
	for i, c := range []struct {
		op       Op
		now      time.Duration
		answered bool
	}{
		{Op{Key: absent}, 0, true},
		{Op{Key: absent, Mode: Create}, 0, false},
		{Op{Key: plain, Mode: Create | Details}, time.Hour, true},
		{Op{Key: plain, Mode: SetTTL}, 0, false},
		{Op{Key: plain, Kind: Delete}, 0, false},
		{Op{Key: lease}, 10*time.Second - 1, true},
		{Op{Key: lease}, 10 * time.Second, false},
		{Op{Key: lease, Mode: Revalidate, Recache: time.Second}, 9 * time.Second, true},
		{Op{Key: lease, Mode: Revalidate, Recache: time.Second}, 9500 * time.Millisecond, false},
		{Op{Key: stale}, 0, true},
		{Op{Key: stale, Mode: Revalidate}, 0, false},
	} {
		b := Batch{Ops: []Op{{Key: plain}, c.op}}
		tb.read(&b, len(b.Ops), c.now)
		if (len(b.Results) == 2) != c.answered || string(b.Results[0].Value) != "v" {
			t.Errorf("case %d gave %+v", i, b.Results)
		}
		answered += uint64(len(b.Results))
	}
	if st := tb.Stats(); st.GetHits != answered-1 || st.GetMisses != 1 || !reflect.DeepEqual(presentRecords(t, tb), before) {
		t.Errorf("after %d reads: %+v", answered, st)
	}
}

func TestNextDeadlineIsExact(t *testing.T) {
	r := openReplica(t, 1<<20)
	tb := r.table.Load()
	w := newWorkload(2, PinPrefix, 100, 300)
	w.tokenOf = func(string) uint64 { return 0 }
	for step := range 1000 {
		r.Apply(&Batch{Ops: []Op{w.op(), w.op()}}, time.Duration(step)*time.Millisecond, 0)
		want := clock.Never
		for _, rec := range presentRecords(t, tb) {
			if rec.Deadline.Before(want) {
				want = rec.Deadline
			}
		}
		if bound, got := tb.dueBound(), tb.nextDeadline(); got != want || want.Before(bound) {
			t.Fatalf("step %d: the next deadline is %d and its bound %d, want %d", step, got, bound, want)
		}
	}
}

func TestRecordsUndoWrites(t *testing.T) {
	r := openReplica(t, 1<<20)
	tb, key := r.table.Load(), []byte("pin:a")
	r.Apply(&Batch{Ops: []Op{{Kind: Set, Key: key, Value: []byte("old"), Flags: 7, TTL: time.Hour}, {Key: key}}}, 0, 0)
	before, charged := presentRecords(t, tb), tb.Stats().Bytes
	old := getRecord(tb, key)
	r.Apply(&Batch{Ops: []Op{{Kind: Set, Key: key, Value: valueOf(0, 100)}, {Kind: Set, Key: []byte("pin:b")}}}, 0, 0)
	noError(t, tb.putRecord(&old).Err())
	noError(t, tb.removeKey([]byte("pin:b")).Err())
	if got := presentRecords(t, tb); !reflect.DeepEqual(got, before) || tb.Stats().Bytes != charged {
		t.Errorf("the table holds %+v, want %+v", got, before)
	}
}

func TestCountsOutlastALoad(t *testing.T) {
	r, key := openReplica(t, 1<<20), []byte("pin:a")
	var empty bytes.Buffer
	noError(t, r.Save(&empty))
	r.Apply(&Batch{Ops: []Op{{Kind: Set, Key: key}, {Key: key}, {Kind: Incr, Key: []byte("pin:b")}}}, 0, 0)
	r.Read(&Batch{Ops: []Op{{Key: key}}}, 0)
	noError(t, r.Load(&empty))
	if st := r.Stats(); st.Items != 0 || st.Sets != 1 || st.GetHits != 2 || st.IncrMisses != 1 {
		t.Errorf("after the load: %+v", st)
	}
}
