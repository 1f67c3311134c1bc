package store

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
)

type revocableGuard struct{ revoked atomic.Bool }

func (g *revocableGuard) Allows([]byte, bool) bool { return !g.revoked.Load() }
func (g *revocableGuard) Denied([]byte, bool)      {}

func TestAWaitEndsWhenItsRightsAreGone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, guard := open(t, Options{}), new(revocableGuard)
		set(t, s, "pin:lock", nil, 0)
		b := Batch{Guard: guard, Ops: []Op{
			{Kind: Set, Key: []byte(TxnPrefix + "1"), Value: []byte(`{"wait": 60, "steps": [{"op": "add", "key": "pin:lock"}]}`)},
		}}
		done := make(chan struct{})
		if s.Submit(&b, func() { close(done) }) {
			t.Fatalf("the transaction did not wait: %+v", b.Results)
		}
		synctest.Wait()
		guard.revoked.Store(true)
		s.RecheckGuards()
		synctest.Wait()
		noError(t, s.Delete("pin:lock"))
		<-done
		if result := b.Results[0]; result.Status != Unavailable || string(result.Value) != ErrDenied.Error() {
			t.Errorf("got %v %q", result.Status, result.Value)
		}
		wantError(t, errOf(s.Get("pin:lock")), ErrNotFound)
	})
}
