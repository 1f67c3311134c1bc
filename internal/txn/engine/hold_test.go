package engine_test

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/memcas/memcas/internal/txn"
	"github.com/memcas/memcas/store"
)

// holdMany makes more holds than one Apply can remove. format gets the number of each.
func (r *rig) holdMany(format string) {
	for first := 0; first < manyHolds; first += txn.MaxSteps {
		steps := make([]string, txn.MaxSteps)
		for i := range steps {
			steps[i] = fmt.Sprintf(format, first+i)
		}
		r.run(strings.Join(steps, ";"), "ok")
	}
}

const manyHolds = 4000

func TestManyExpiredHoldsGoBackAtOnce(t *testing.T) {
	for name, interrupt := range map[string]func(*rig){
		"running":  func(*rig) {},
		"loaded":   (*rig).reload,
		"restored": func(r *rig) { r.wantError(r.Restore(bytes.NewReader(r.save()), 0), nil) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 64<<20)
			r.run("set n value=4005; set m value=4000; hold n as=stays by=5 ttl=60; hold s as=permit of=4001 ttl=60", "ok")
			r.holdMany("hold n as=n%d ttl=1")
			r.holdMany("hold m as=m%d ttl=1.5")
			r.holdMany("hold s as=s%d of=4001 ttl=2")

			r.now = 2 * time.Second
			r.wantValue("n", "4000")
			r.run("decr m by=4000; hold s as=rest of=4001 by=4000 ttl=60", "ok")
			if r.Stats().Txn.Holds < manyHolds {
				t.Fatal("the holds were all removed at once")
			}
			r.wantError(r.Check(), nil)
			interrupt(r)
			r.run("confirm m3999", "0 not_found")
			r.run("confirm s3999", "0 not_found")

			r.pass(time.Second)
			r.equal(r.Stats().Txn.Holds, int64(3))
			r.run("check n value=4000; check m value=0; check s value=0", "ok")
			r.pass(time.Minute)
			r.run("check n value=4005; check s absent=true", "ok")
		})
	}
}

func TestExpiredHoldsCannotWrapACounter(t *testing.T) {
	const most = "18446744073709551615"
	r := newRig(t, 64<<20)
	r.holdMany("hold s as=s%d of=4000 ttl=1")
	r.run("set n value="+most+"; hold n as=a by="+most+" ttl=1; incr n by=2; hold n as=b by=2 ttl=1", "ok")
	r.now = time.Second
	r.wantValue("n", most)
	r.wantStatus(store.Op{Key: []byte("pin:a")}, store.NotFound)
}
