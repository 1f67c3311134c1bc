package engine_test

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/memcas/memcas/internal/txn"
	"github.com/memcas/memcas/store"
)

// A rig drives the engine as it is used: through a replica, with JSON. To keep
// the tests short, their JSON has no quotes. See expand.
type rig struct {
	*store.Replica
	t      testing.TB
	now    time.Duration
	count  int
	user   string
	origin uint64
}

func newRig(t testing.TB, limit int64) *rig {
	replica, err := store.NewReplica(limit, 1<<20)
	r := &rig{Replica: replica, t: t}
	r.wantError(err, nil)
	t.Cleanup(func() { r.wantError(errors.Join(r.Err(), r.Check(), r.Close()), nil) })
	return r
}

func (r *rig) wantError(err error, anyOf ...error) {
	r.t.Helper()
	if !slices.ContainsFunc(anyOf, func(want error) bool { return errors.Is(err, want) }) {
		r.t.Fatalf("got the error %v, want %v", err, anyOf)
	}
}

func (r *rig) equal(got, want any) {
	r.t.Helper()
	if !reflect.DeepEqual(got, want) {
		r.t.Fatalf("\n got %+.300v\nwant %+.300v", got, want)
	}
}

var (
	stepPattern = regexp.MustCompile(`^\s*(\w+) (\S+)`)
	wordPattern = regexp.MustCompile(`^[a-z]`)
)

// expand turns "add a value=x ttl=5; get b; wait=2" into JSON, with "pin:" before each key.
func expand(short string) string {
	var steps, outer []string
	for part := range strings.SplitSeq(short, ";") {
		var fields []string
		step := stepPattern.FindStringSubmatch(part)
		if step != nil {
			fields = append(fields, fmt.Sprintf(`"op":%q,"key":"pin:%s"`, step[1], step[2]))
			part = part[len(step[0]):]
		}
		for field := range strings.FieldsSeq(part) {
			name, value, _ := strings.Cut(field, "=")
			if name == "as" {
				value = "pin:" + value
			}
			if strings.HasPrefix(name, "value") || wordPattern.MatchString(value) && value != "true" {
				value = `"` + value + `"`
			}
			fields = append(fields, fmt.Sprintf("%q:%s", name, value))
		}
		if step != nil {
			steps = append(steps, "{"+strings.Join(fields, ",")+"}")
		} else {
			outer = append(outer, fields...)
		}
	}
	return "{" + strings.Join(append(outer, `"steps":[`+strings.Join(steps, ",")+"]"), ",") + "}"
}

func txnOp(id, short string) store.Op {
	form, _ := txn.Compile(nil, []byte(expand(short)), 0)
	return store.Op{Kind: store.Txn, Key: []byte(txn.KeyPrefix + id), Value: form}
}

func (r *rig) do(op store.Op) store.Result {
	b := store.Batch{Ops: []store.Op{op}, User: r.user, Origin: r.origin}
	r.Apply(&b, r.now, 0)
	return b.Results[0]
}

func (r *rig) wantStatus(op store.Op, want store.Status) store.Result {
	r.t.Helper()
	res := r.do(op)
	r.equal(res.Status, want)
	return res
}

// receipt returns what a get of the transaction shows, without its quotes.
func (r *rig) receipt(id string) string {
	return strings.ReplaceAll(string(r.do(store.Op{Key: []byte(txn.KeyPrefix + id)}).Value), `"`, "")
}

// outcome returns "ok", the step and the reason of a failure, or "" if there is no receipt.
func (r *rig) outcome(id string) string {
	b := store.Batch{Ops: []store.Op{{Key: []byte(txn.KeyPrefix + id)}}, User: r.user}
	r.Read(&b, r.now)
	r.equal(len(b.Results), 1)
	if b.Results[0].Status == store.NotFound {
		return ""
	}
	receipt, err := txn.ParseReceipt(b.Results[0].Value)
	r.wantError(err, nil)
	if receipt.Reason == txn.OK {
		return "ok"
	}
	return fmt.Sprint(receipt.Step, " ", receipt.Reason)
}

func (r *rig) wantOutcomes(idsAndOutcomes ...string) {
	r.t.Helper()
	for pair := range slices.Chunk(idsAndOutcomes, 2) {
		r.equal(pair[0]+": "+r.outcome(pair[0]), pair[0]+": "+pair[1])
	}
}

// run runs a transaction under a new ID. want is its outcome, or the list of its results.
func (r *rig) run(short, want string) {
	r.t.Helper()
	r.count++
	id := fmt.Sprint(r.count)
	r.wantStatus(txnOp(id, short), store.OK)
	if strings.HasPrefix(want, "{") {
		r.equal(r.receipt(id), "{ok:true,results:["+want+"]}")
	} else {
		r.equal(r.outcome(id), want)
	}
}

func (r *rig) wait(id, short string) store.Op {
	r.t.Helper()
	op := txnOp(id, short)
	r.wantStatus(op, store.Pending)
	return op
}

// pass lets time go by, with a tick at each deadline that the replica names.
func (r *rig) pass(d time.Duration) {
	r.now += d
	for next, ok := r.NextDeadline(); ok && next <= r.now; next, ok = r.NextDeadline() {
		r.Apply(nil, next, 0)
	}
}

// wantValue takes "" for an absent key.
func (r *rig) wantValue(key, want string) {
	r.t.Helper()
	r.equal(string(r.do(store.Op{Key: []byte("pin:" + key)}).Value), want)
}

func (r *rig) items() map[string]store.Item {
	items := map[string]store.Item{}
	for item, err := range r.Scan(true) {
		r.wantError(err, nil)
		item.Idle = 0
		items[item.Key] = item
	}
	return items
}

func (r *rig) save() []byte {
	var b bytes.Buffer
	r.wantError(r.Save(&b), nil)
	return b.Bytes()
}

func (r *rig) reload() {
	r.t.Helper()
	r.wantError(r.Load(bytes.NewReader(r.save())), nil)
}

// fill leaves one of each kind of state.
func (r *rig) fill() {
	r.t.Helper()
	r.wantStatus(txnOp("filled", "set stock value=5 ttl=100; hold stock as=order by=2 ttl=10; hold sem as=permit of=1 ttl=20;"+
		"put q value=a; put q value=b delay=30; take q ttl=40; limit l rate=0.1 burst=1"), store.OK)
	r.wait("waiting", "hold sem as=next of=1 ttl=5; wait=60")
	r.wantStatus(store.Op{Kind: store.Incr, Key: []byte("pin:stock"), Delta: 1, Request: store.RequestID{Session: 7, Seq: 1}}, store.OK)
}
