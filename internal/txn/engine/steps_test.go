package engine_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/memcas/memcas/store"
)

// Each script starts with an empty replica. A line is a transaction and its outcome,
// or a time to let pass. Tokens and message ids count from 1.
var scripts = map[string]string{
	"get, set, add and replace": `
		get a                                         -> {found:false}
		replace a value=x                             -> 0 not_found
		set a value=x token=1                         -> 0 not_found
		add a value=x flags=3 ttl=1.5; get a          -> {token:1},{found:true,value:x,flags:3,ttl:1.5,token:1}
		add a value=y                                 -> 0 exists
		set a value=y token=2                         -> 0 conflict
		replace a value_base64=/w== token=1; get a    -> {token:2},{found:true,value_base64:/w==,flags:0,ttl:0,token:2}`,
	"check": `
		check a                                       -> 0 conflict
		check a absent=true; set a value=x            -> ok
		check a; check a value=x token=1              -> {},{}
		check a absent=true                           -> 0 conflict
		check a value=                                -> 0 conflict
		check a token=0                               -> 0 conflict`,
	"delete and touch": `
		delete a                                      -> 0 not_found
		touch a ttl=1                                 -> 0 not_found
		set a value=x ttl=1                           -> ok
		touch a ttl=5 token=2                         -> 0 conflict
		touch a ttl=5 token=1                         -> {}
		2s
		get a                                         -> {found:true,value:x,flags:0,ttl:3,token:1}
		delete a token=2                              -> 0 conflict
		delete a token=1; get a                       -> {},{found:false}`,
	"incr and decr": `
		incr n                                        -> 0 not_found
		decr n initial=0                              -> 0 out_of_range
		incr n initial=5 ttl=2; decr n by=6           -> {number:6,token:1},{number:0,token:2}
		decr n                                        -> 0 out_of_range
		incr n by=3 max=3; incr n max=3               -> 1 out_of_range
		incr n by=18446744073709551615; incr n        -> 1 out_of_range
		set a value=x; incr a                         -> 1 not_number
		1s
		incr n initial=9 ttl=60                       -> {number:1,token:3}
		1s
		check n absent=true                           -> ok`,
	"all or nothing": `
		set n value=1; put q value=a                  -> ok
		set a; hold n as=h ttl=1; take q ttl=1; put q; delete q; limit l rate=1 burst=1; decr n -> 6 out_of_range
		check a absent=true; check h absent=true; check l absent=true; check n value=1 token=1 -> ok
		take q ttl=1 count=5                          -> {messages:[{id:1,value:a,deliveries:1}]}`,
	"a hold goes back": `
		hold n as=h ttl=1                             -> 0 not_found
		set n value=5; hold n as=h by=2 ttl=1         -> {token:1},{number:3,token:3}
		hold n as=h ttl=1                             -> 0 exists
		hold n as=i by=4 ttl=1                        -> 0 out_of_range
		touch h ttl=2 token=3                         -> ok
		1.999s
		check n value=3; check h value=2              -> ok
		1ms
		check n value=5; check h absent=true          -> ok
		hold n as=h ttl=1; incr n by=10; delete h; check n value=15 -> ok`,
	"confirm": `
		set n value=5; hold n as=h ttl=1              -> ok
		confirm h token=1                             -> 0 conflict
		confirm n                                     -> 0 wrong_type
		confirm h token=3                             -> {}
		confirm h                                     -> 0 not_found
		2s
		check n value=4                               -> ok`,
	"a new counter gets nothing back": `
		set n value=5; hold n as=old ttl=1            -> ok
		set n value=5; hold n as=new ttl=1            -> ok
		set m value=5 ttl=0.5; hold m as=h ttl=1      -> ok
		set k value=5; hold k as=i ttl=1; delete k    -> ok
		0.5s
		incr m initial=0                              -> ok
		0.5s
		check n value=5; check m value=1; check k absent=true -> ok`,
	"holds with of": `
		hold s as=a of=3 by=2 ttl=1                   -> {number:1,token:2}
		hold s as=b of=3 by=2 ttl=1                   -> 0 out_of_range
		hold s as=b of=4 ttl=1                        -> 0 conflict
		hold s as=b of=3 ttl=2                        -> ok
		1s
		check s value=2; confirm b; check s absent=true -> ok
		hold s as=b of=4 by=4 ttl=1                   -> ok`,
	"types": `
		set n value=1; hold n as=h ttl=9; hold s as=p of=1 ttl=9; put q; limit l rate=1 burst=1 -> ok
		set h value=x                                 -> 0 wrong_type
		add h value=x                                 -> 0 exists
		touch h ttl=0                                 -> 0 wrong_type
		incr q                                        -> 0 wrong_type
		replace l value=x                             -> 0 wrong_type
		delete s                                      -> 0 wrong_type
		hold s as=i ttl=1                             -> 0 wrong_type
		hold n as=i of=2 ttl=1                        -> 0 wrong_type
		put n                                         -> 0 wrong_type
		take h ttl=1                                  -> 0 wrong_type
		limit q rate=1 burst=1                        -> 0 wrong_type`,
	"a queue": `
		take q ttl=1                                  -> 0 empty
		put q value=a delay=2; put q value=b; put q value=c -> {id:1},{id:2},{id:3}
		put q capacity=3                              -> 0 full
		take q ttl=1                                  -> {messages:[{id:2,value:b,deliveries:1}]}
		2s
		take q ttl=1 count=2                          -> {messages:[{id:1,value:a,deliveries:1},{id:2,value:b,deliveries:2}]}
		ack q id=2 deliveries=1                       -> 0 conflict
		ack q id=2 deliveries=2; ack q id=3           -> ok
		ack q id=2                                    -> 0 not_found
		defer q id=1 deliveries=1 delay=5             -> ok
		4.999s
		take q ttl=1                                  -> 0 empty
		1ms
		take q ttl=9; defer q id=1; take q ttl=9      -> {messages:[{id:1,value:a,deliveries:2}]},{},{messages:[{id:1,value:a,deliveries:3}]}
		ack q id=1; check q value=0                   -> ok
		delete q; put q value=d; take q ttl=1         -> {},{id:4},{messages:[{id:4,value:d,deliveries:1}]}`,
	"messages that are carried over": `
		put q value=a id=50 deliveries=2; put r       -> {id:50},{id:51}
		put q id=50                                   -> 0 conflict
		take q ttl=1                                  -> {messages:[{id:50,value:a,deliveries:3}]}`,
	"a limit": `
		limit l rate=3 burst=3 by=2; limit l rate=3 burst=3 -> {},{}
		limit l rate=3 burst=3                        -> 0 limited
		333ms
		limit l rate=3 burst=3                        -> 0 limited
		1ms
		limit l rate=3 burst=3                        -> ok
		999ms
		check l                                       -> ok
		1ms
		check l absent=true                           -> ok`,
}

func TestSteps(t *testing.T) {
	for name, script := range scripts {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 1<<20)
			for line := range strings.Lines(strings.TrimSpace(script)) {
				t.Log(strings.TrimSpace(line))
				if short, want, isTxn := strings.Cut(line, "->"); isTxn {
					r.run(short, strings.TrimSpace(want))
				} else {
					pause, err := time.ParseDuration(strings.TrimSpace(line))
					r.wantError(err, nil)
					r.pass(pause)
				}
				r.reload()
			}
		})
	}
}

func TestLimitAdmitsItsRate(t *testing.T) {
	r := newRig(t, 1<<20)
	for i := range 351 {
		r.do(txnOp(fmt.Sprint(i), "limit l rate=10 burst=5"))
		r.pass(time.Millisecond)
	}
	r.equal(r.Stats().Txn.Committed, uint64(5+3))
	r.equal(r.receipt("350"), "{ok:false,step:0,reason:limited,retry_after:0.05}")
}

func TestPlainOperationsOnObjects(t *testing.T) {
	r := newRig(t, 1<<20)
	r.fill()
	before := r.items()
	for _, key := range []string{"pin:q", "pin:order", "pin:sem", "pin:l"} {
		for _, kind := range []store.Kind{store.Set, store.Replace, store.Append, store.Prepend, store.Incr, store.Decr} {
			r.wantStatus(store.Op{Kind: kind, Key: []byte(key), Mode: store.IfToken, Token: before[key].Token}, store.WrongType)
		}
		r.wantStatus(store.Op{Kind: store.Add, Key: []byte(key)}, store.NotStored)
		r.wantStatus(store.Op{Kind: store.Delete, Key: []byte(key), Mode: store.Empty}, store.WrongType)
		r.wantStatus(store.Op{Kind: store.Delete, Key: []byte(key), Mode: store.IfToken, Token: 1}, store.Conflict)
	}
	order := []byte("pin:order")
	r.wantStatus(store.Op{Key: order, Mode: store.SetTTL}, store.WrongType)
	r.equal(r.items(), before)

	r.wantValue("q", "2")
	r.equal(r.do(store.Op{Key: order, Mode: store.SetTTL | store.Details, TTL: time.Minute}).Token, before["pin:order"].Token)
	r.pass(59 * time.Second)
	r.wantValue("stock", "4")
	r.wantStatus(store.Op{Kind: store.Delete, Key: order}, store.OK)
	r.wantValue("stock", "6")

	r.run("hold stock as=order ttl=1", "ok")
	r.wantStatus(store.Op{Kind: store.Set, Key: []byte("pin:stock"), Value: []byte("100")}, store.OK)
	r.pass(time.Second)
	r.wantValue("stock", "100")
}

func TestListingsAndStatistics(t *testing.T) {
	r := newRig(t, 1<<20)
	r.fill()
	r.pass(3 * time.Second)
	r.Apply(nil, r.now, 0)
	got := map[string]string{}
	for key, item := range r.items() {
		got[key] = fmt.Sprintf("%v %s %v %v %d", item.Type, item.Value, item.TTL, item.Age, item.Waiters)
	}
	r.equal(got, map[string]string{
		"pin:stock": "plain 4 1m37s 0s 0", "pin:order": "hold 2 7s 0s 0", "pin:permit": "hold 1 17s 0s 0",
		"pin:sem": "semaphore 0 0s 0s 1", "pin:q": "queue 2 0s 3s 0", "pin:l": "limit 1 7s 0s 0",
	})
	st := r.Stats()
	st.Txn.ReceiptBytes, st.Txn.SessionBytes, st.Txn.Clock = 0, 0, 0
	r.equal(st.Items, int64(6))
	r.equal(st.Txn, store.TxnStats{
		Committed: 1, Waits: 1, Holds: 2, Semaphores: 1, Queues: 1, Limits: 1, Messages: 2, Waiters: 1, Receipts: 1, Sessions: 1,
	})

	r.run("delete q", "ok")
	r.pass(time.Hour)
	st = r.Stats()
	r.equal([]int64{st.Items, st.Bytes, st.Txn.ReceiptBytes, st.Txn.SessionBytes, st.Txn.Messages}, make([]int64, 5))
}

func TestSizesAndBudget(t *testing.T) {
	r := newRig(t, 3<<20)
	big := strings.Repeat("x", 600<<10)
	r.run("set a value=x"+big+big, "0 too_large")
	r.run("set a value="+big+"; put q value="+big+"; put q value="+big+"; put q value="+big, "ok")
	r.run("get a; get a", "1 too_large")
	r.run("get a; take q ttl=1", "1 too_large")
	r.run("take q ttl=1 count=3", "0 too_large")
	r.run("take q ttl=1; ack q id=1 deliveries=1; take q ttl=1 count=3", "2 too_large")
	r.run("take q ttl=1; ack q id=2 deliveries=0", "ok")
	r.run("set b value="+big+"; set c value="+big+"; set d value="+big, "2 no_memory")
	r.run("set b value="+big+"; set c value="+big+"; delete q; set d value="+big, "ok")

	// A full budget lets all go on that needs no room.
	r.run("set n value=1; hold n as=h ttl=1; put q", "ok")
	_, used := r.Usage()
	r.wantError(r.SetLimit(used-1), store.ErrNoMemory)
	r.wantError(r.SetLimit(used), nil)
	r.run("put q", "0 no_memory")
	r.wantStatus(store.Op{Kind: store.Set, Key: []byte("pin:e")}, store.NoMemory)
	r.run("take q ttl=1; defer q id=4; touch h ttl=5; incr n by=99999999; delete d; set e value="+big, "ok")
}
