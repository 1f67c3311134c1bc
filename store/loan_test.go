package store

import (
	"bytes"
	"io"
	"math/rand/v2"
	"sync"
	"testing"
	"time"
)

// borrow reads a key as a server does. It returns nil if the store does not lend.
func borrow(s *Store, op Op) (*Loan, Result) {
	b, loan := Batch{Ops: []Op{op}, ReadLimit: 1}, new(Loan)
	s.Do(&b)
	if b.Unread > 0 && !s.Borrow(&b, loan) {
		return nil, Result{}
	}
	return loan, b.Results[0]
}

func reserve(t *testing.T, s *Store, op Op) *Upload {
	u := new(Upload)
	if !s.Reserve(u, &op, len(op.Value)) {
		return nil
	}
	if _, err := u.Write(op.Value); err != nil {
		t.Error(err)
	}
	return u
}

func commit(s *Store, op Op, u *Upload) Result {
	b := Batch{Ops: []Op{op}}
	s.Commit(&b, u)
	return b.Results[0]
}

func TestLoanOutlastsEveryChange(t *testing.T) {
	key, value := "big", valueOf(1, 300_000)
	for name, change := range map[string]func(*Store){
		"overwrite": func(s *Store) { set(t, s, key, valueOf(2, len(value)), 0) },
		"append":    func(s *Store) { noError(t, errOf(s.Append(key, value))) },
		"touch":     func(s *Store) { noError(t, s.Touch(key, time.Hour)) },
		"delete":    func(s *Store) { noError(t, s.Delete(key)) },
		"flush":     func(s *Store) { noError(t, s.Flush(0)) },
		"eviction":  func(*Store) {},
	} {
		s := open(t, Options{MaxBytes: 4 << 20})
		token := set(t, s, key, value, 0)
		loan, res := borrow(s, Op{Key: []byte(key)})
		change(s)
		fill(t, s, 0, 1000, 10_000, 0)
		noError(t, s.Check())
		loan.Advance(20_000)
		if res.Token != token || loan.Len() != res.Size-20_000 || !bytes.Equal(bytes.Join(loan.Parts(), nil), value[20_000:]) {
			t.Errorf("the loan changed after the %s", name)
		}
		loan.Release()
		wantWithinLimit(t, s)
	}
}

func TestLoansAndUploadsOutlastClose(t *testing.T) {
	s, op := open(t, Options{}), Op{Kind: Set, Key: []byte("big"), Value: valueOf(1, 100_000)}
	fill(t, s, 0, 10, 1<<20, 0)
	do(s, op)
	loan, _ := borrow(s, Op{Key: op.Key})
	upload := reserve(t, s, op)
	noError(t, s.Close())
	if res := commit(s, op, upload); res.Status != Closed || !bytes.Equal(bytes.Join(loan.Parts(), nil), op.Value) {
		t.Errorf("the commit gave %v, or the loan changed", res.Status)
	}
	loan.Release()
	if st := s.Stats().Cache; st.ArenaBytes != 0 {
		t.Errorf("the store still holds %+v", st)
	}
}

func TestUploadsLeaveRoomForOtherWrites(t *testing.T) {
	s := open(t, Options{MaxBytes: 8 << 20})
	fill(t, s, 0, 1000, 10_000, 0)
	op := Op{Kind: Set, Key: []byte("big"), Value: valueOf(1, 1<<20)}
	var uploads []*Upload
	for u := reserve(t, s, op); u != nil; u = reserve(t, s, op) {
		uploads = append(uploads, u)
	}
	set(t, s, "other", op.Value, 0)
	if st := s.Stats().Cache; len(uploads) != 3 || st.ArenaBytes > 5<<20 {
		t.Errorf("%d uploads beside %+v", len(uploads), st)
	}
	for _, u := range uploads {
		wantError(t, errOf(u.Write([]byte("more"))), io.ErrShortWrite)
		u.Release()
	}
	wantWithinLimit(t, s)
	for _, op := range []Op{{Kind: Set, Key: []byte("pin:a")}, {Kind: Append, Key: []byte("other")}} {
		if s.Reserve(new(Upload), &op, 100_000) {
			t.Errorf("there is an upload for %+v", op)
		}
	}
}

func TestUploadedPagesAreNotCopied(t *testing.T) {
	s := open(t, Options{MaxBytes: 4 << 20})
	set(t, s, "first", valueOf(0, 1234), 0)
	for i, size := range []int{100_000, 100_000, 90_000} { // new, in place, and at the tail
		op := Op{Kind: Set, Key: []byte("big"), Value: valueOf(i, size), TTL: time.Hour, Flags: 1}
		upload := reserve(t, s, op)
		second := upload.pages[1]
		commit(s, op, upload)
		loan, _ := borrow(s, Op{Key: op.Key})
		if &loan.Parts()[1][0] != &second[0] || !bytes.Equal(bytes.Join(loan.Parts(), nil), op.Value) {
			t.Errorf("write %d was copied, or has the wrong value", i)
		}
		loan.Release()
	}
}

// Each value follows from its flags, so any reader can check it.
func TestLoansAndUploadsAtOnce(t *testing.T) {
	for _, noEvict := range []bool{false, true} {
		s := open(t, Options{MaxBytes: 16 << 20, NoEvict: noEvict})
		var group sync.WaitGroup
		for seed := range uint64(4) {
			random := rand.New(rand.NewPCG(seed, 0))
			group.Go(func() {
				for range 1500 {
					key := []byte(keyOf(random.IntN(300)))
					size := []int{pageSize, 3 * pageSize, 100_000, 2 + random.IntN(200_000)}[random.IntN(4)]
					op := Op{Kind: Kind(1 + random.IntN(3)), Key: key, Flags: random.Uint32N(1 << 20)}
					op.Value = valueOf(int(op.Flags), size)
					loan, res := borrow(s, Op{Key: key, Mode: Mode(random.IntN(2)) * SetTTL, TTL: time.Hour})
					if upload := reserve(t, s, op); upload != nil {
						commit(s, op, upload)
					}
					if loan == nil {
						continue
					}
					if !bytes.Equal(bytes.Join(loan.Parts(), nil), valueOf(int(res.Flags), res.Size)) {
						t.Errorf("key %s has the wrong value", key)
					}
					loan.Release()
				}
			})
		}
		group.Wait()
		if st := wantWithinLimit(t, s); st.GetHits == 0 || s.cache.lent.Load() != 0 {
			t.Errorf("%d pages are still lent: %+v", s.cache.lent.Load(), st)
		}
	}
}
