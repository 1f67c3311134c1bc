package txn

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
)

const purchase = `{"steps": [
  {"op": "add",  "key": "pin:buyer/42", "value": "order-7", "ttl": 300},
  {"op": "hold", "key": "pin:tickets",  "by": 1, "as": "pin:hold/order-7", "ttl": 300},
  {"op": "put",  "key": "pin:orders",   "value": "order-7"}]}`

const everyField = `{"wait": 1.5, "cluster": "c\u00e9", "steps": [
  {"key": "a\n", "op": "check", "absent": true},
  {"op": "set", "key_base64": "/w==", "value_base64": "AP8=", "flags": 7, "ttl": 1e-12, "token": 18446744073709551615},
  {"op": "incr", "key": "n", "by": 0, "max": 1e3, "initial": 5.0, "ttl": 0.25},
  {"op": "hold", "key": "n", "as": "h", "of": 3, "ttl": 1},
  {"op": "put", "key": "q", "value": "", "delay": 2, "capacity": 9, "id": 4, "deliveries": 1},
  {"op": "take", "key": "q", "ttl": 1, "count": 2},
  {"op": "limit", "key": "l", "rate": 0.5, "burst": 2}]}`

func decode(body string, flags uint32) (*Txn, error) {
	form, _ := Compile(nil, []byte(body), flags)
	t := new(Txn)
	return t, t.Decode(form)
}

func TestReadsEveryField(t *testing.T) {
	want := &Txn{Wait: 1500 * time.Millisecond, Cluster: "cé", Steps: []Step{
		{Op: Check, Key: []byte("a\n"), Absent: true},
		{Op: Set, Key: []byte{0xff}, Value: []byte{0, 0xff}, Flags: 7, TTL: 1, Token: 1<<64 - 1},
		{Op: Incr, Key: []byte("n"), Has: By, Max: 1000, Initial: 5, TTL: 250 * time.Millisecond},
		{Op: Hold, Key: []byte("n"), As: []byte("h"), Of: 3, TTL: time.Second},
		{Op: Put, Key: []byte("q"), Has: Value, Value: []byte{}, Delay: 2 * time.Second, Capacity: 9, ID: 4, Deliveries: 1},
		{Op: Take, Key: []byte("q"), TTL: time.Second, Count: 2},
		{Op: Limit, Key: []byte("l"), Rate: 0.5, Burst: 2},
	}}
	written := string(want.AppendJSON(nil))
	for i := range want.Steps {
		want.Steps[i].Has = want.Steps[i].given()
	}
	fromWindows := "\ufeff" + strings.ReplaceAll(everyField, "\n", "\r\n") + "\r\n\r\n"
	for _, body := range []string{everyField, fromWindows, written} {
		if got, err := decode(body, 0); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s gives %+v, %v", body, got, err)
		}
	}
}

func TestBadInputSaysWhy(t *testing.T) {
	step := func(fields string) string { return `{"steps":[{"op":"get","key":"k"},{` + fields + `}]}` }
	for _, c := range [][2]string{
		{``, `bad JSON: it ends too early`},
		{`{"steps":[{"op":"get"`, `step 0: bad JSON: it ends too early`},
		{`{"steps":[],}`, `bad JSON at byte 11`},
		{`{"steps":[]} x`, `bad JSON: more text follows`},
		{`[]`, `a transaction must be a JSON object`},
		{`{}`, `field "steps" is missing`},
		{`{"steps":{}}`, `field "steps" must be a list`},
		{`{"steps":[1]}`, `step 0: a step must be a JSON object`},
		{`{"steps":[],"steps":[]}`, `field "steps" is given twice`},
		{`{"steps":[],"Wait":1}`, `unknown field "Wait"`},
		{`{"steps":[],"wait":-1}`, `field "wait" must be a number of seconds`},
		{`{"steps":[],"cluster":7}`, `field "cluster" must be a string`},
		{`{"steps":[` + strings.Repeat(`{"op":"get","key":"k"},`, MaxSteps) + `{}]}`, `more than 1000 steps`},
		{step(`"op":"set","key":"k","vlaue":"v"`), `step 1: unknown field "vlaue"`},
		{step(`"key":"k"`), `step 1: field "op" is missing`},
		{step(`"op":"SET"`), `step 1: unknown op "SET"`},
		{step(`"op":"get"`), `step 1: get needs the field "key"`},
		{step(`"op":"get","key":""`), `step 1: field "key" must have 1 to 250 bytes`},
		{step(`"op":"get","key":"` + strings.Repeat("k", 251) + `"`), `step 1: field "key" must have 1 to 250 bytes`},
		{step(`"op":"get","key":"k","ttl":1`), `step 1: get takes no field "ttl"`},
		{step(`"op":"set","key":"k","value":5`), `step 1: field "value" must be a string`},
		{step(`"op":"set","key":"k","value":"` + "\xff" + `"`), `step 1: bad JSON at byte`},
		{step(`"op":"set","key":"k","value":"a","value_base64":"YQ=="`), `step 1: field "value" is given twice`},
		{step(`"op":"set","key":"k","value_base64":"!"`), `step 1: field "value_base64" must be base64`},
		{step(`"op":"set","key":"k","ttl_base64":""`), `step 1: unknown field "ttl_base64"`},
		{step(`"op":"set","key":"k","token":null`), `step 1: field "token" must be a whole number`},
		{step(`"op":"set","key":"k","flags":4294967296`), `step 1: field "flags" must be from 0 to 4294967295`},
		{step(`"op":"set","key":"k","ttl":1e999`), `step 1: field "ttl" must be a number of seconds`},
		{step(`"op":"incr","key":"k","by":-1`), `step 1: field "by" must be a whole number`},
		{step(`"op":"incr","key":"k","by":1.5`), `step 1: field "by" must be a whole number`},
		{step(`"op":"incr","key":"k","by":18446744073709551616`), `step 1: field "by" must be a whole number`},
		{step(`"op":"incr","key":"k","ttl":1`), `step 1: "ttl" is only for a new counter`},
		{step(`"op":"check","key":"k","absent":1`), `step 1: field "absent" must be true or false`},
		{step(`"op":"check","key":"k","absent":true,"token":1`), `step 1: "absent" cannot go with`},
		{step(`"op":"hold","key":"k","as":"h"`), `step 1: hold needs the field "ttl"`},
		{step(`"op":"hold","key":"k","as":"h","ttl":0`), `step 1: hold needs a "ttl" above 0`},
		{step(`"op":"hold","key":"k","as":"h","ttl":1,"by":0`), `step 1: hold needs a "by" above 0`},
		{step(`"op":"hold","key":"k","as":"k","ttl":1`), `step 1: "as" must differ`},
		{step(`"op":"take","key":"k","ttl":1,"count":0`), `step 1: field "count" must be from 1`},
		{step(`"op":"put","key":"k","id":0`), `step 1: field "id" must be from 1`},
		{step(`"op":"limit","key":"k","rate":0,"burst":1`), `step 1: field "rate" must be above 0`},
		{step(`"op":"limit","key":"k","rate":1,"burst":1,"by":2`), `step 1: "by" is above "burst"`},
	} {
		if _, err := decode(c[0], 0); err == nil || !strings.HasPrefix(err.Error(), c[1]) {
			t.Errorf("%.100s gives %v, want %s", c[0], err, c[1])
		}
	}
	if _, err := decode("\x1f\x8b\x08", 2); err == nil || !strings.Contains(err.Error(), "compression") {
		t.Errorf("a compressed body gives %v", err)
	}
	if _, err := decode(purchase, 16); err != nil {
		t.Errorf("a client's flag for text gives %v", err)
	}
}

func TestKeysSayWhatIsWritten(t *testing.T) {
	form, _ := Compile(nil, []byte(`{"steps":[{"op":"check","key":"a"},{"op":"hold","key":"b","as":"c","ttl":1}]}`), 0)
	var got string
	for key, writes := range Keys(form) {
		got += fmt.Sprintf("%s %v,", key, writes)
	}
	if got != "a false,b true,c true," {
		t.Error(got)
	}
}

func TestEscapesDoNotBlowUpALongValue(t *testing.T) {
	zeros := Txn{Steps: []Step{{Op: Set, Key: []byte("k"), Value: make([]byte, 30_000)}}}
	if n := len(zeros.AppendJSON(nil)); n > 41_000 {
		t.Errorf("the JSON has %d bytes", n)
	}
}

func TestOnlyLargeBinaryResultsComeInBase64(t *testing.T) {
	for _, c := range []struct {
		text         string
		size, values int
		inBase64     bool
	}{{"\x00", 40_000, 1, false}, {`"`, MaxResults, 1, false}, {"\x00", MaxResults, 1, true}, {"\x00", 1000, 1000, true}} {
		result := Result{Op: Get, Found: true, Value: bytes.Repeat([]byte(c.text), c.size)}
		written := (&Receipt{Results: slices.Repeat([]Result{result}, c.values)}).AppendJSON(nil)
		if bytes.Contains(written, []byte("value_base64")) != c.inBase64 || len(written) > 2*MaxResults+100 {
			t.Errorf("%+v gives %d bytes: %.60s", c, len(written), written)
		}
		read, err := ParseReceipt(written)
		if err != nil || !bytes.Equal(read.Results[c.values-1].Value, result.Value) {
			t.Errorf("%+v is not read back: %v", c, err)
		}
	}
}

func TestReceiptsInBothForms(t *testing.T) {
	for want, r := range map[string]Receipt{
		`{"ok":false,"step":1,"reason":"out_of_range"}`:               {Reason: OutOfRange, Step: 1},
		`{"ok":false,"step":0,"reason":"limited","retry_after":0.25}`: {Reason: Limited, RetryAfter: 250 * time.Millisecond},
		`{"ok":false,"reason":"invalid","error":"a \"b\""}`:           {Reason: Invalid, Error: `a "b"`},
		`{"ok":true,"results":[{"found":false},{"found":true,"value":"\u0000é","flags":2,"ttl":1.5,"token":9},{},` +
			`{"number":0,"token":7},{"id":3},{"messages":[{"id":1,"value_base64":"/w==","deliveries":2}]}]}`: {Results: []Result{
			{Op: Get}, {Op: Get, Found: true, Value: []byte("\x00é"), Flags: 2, TTL: 1500 * time.Millisecond, Token: 9}, {Op: Ack},
			{Op: Hold, Token: 7}, {Op: Put, ID: 3}, {Op: Take, Messages: []Message{{1, []byte{0xff}, 2}}},
		}},
	} {
		var stored Receipt
		err := stored.Decode(r.AppendForm(nil, 8), 8)
		if got := stored.AppendJSON(nil); err != nil || string(got) != want {
			t.Errorf("got %s, %v; want %s", got, err, want)
		}
		for i := range r.Results {
			r.Results[i].Op = 0
		}
		if got, err := ParseReceipt([]byte(want)); err != nil || fmt.Sprint(*got) != fmt.Sprint(r) {
			t.Errorf("%s is read as %+v, %v", want, got, err)
		}
	}
	if _, err := ParseReceipt([]byte(Busy)); !errors.Is(err, ErrBusy) {
		t.Errorf("busy gives %v", err)
	}
	for _, other := range []string{purchase, "", `{"ok":false,"reason":"ok"}`} {
		if _, err := ParseReceipt([]byte(other)); err == nil {
			t.Errorf("%q passes as a receipt", other)
		}
	}
}

// What the reader accepts is JSON, and means the same when it is written and read
// again. What it refuses gives a short receipt that is JSON.
func FuzzCompile(f *testing.F) {
	for _, body := range []string{purchase, everyField, `{"steps":[]}`, `{"steps":[{"op":"\ud800"}]}`} {
		f.Add([]byte(body))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		var tx Txn
		_ = tx.Decode(body) // any bytes are safe as a form, too
		original := bytes.Clone(body)
		form, waits := Compile(nil, body, 0)
		_, parseErr := Parse(body)
		err := tx.Decode(form)
		if !bytes.Equal(body, original) || (err == nil) != (parseErr == nil) || waits != Waits(form) {
			t.Fatalf("Compile gives %v, and Parse %v", err, parseErr)
		}
		if err != nil {
			receipt := (&Receipt{Reason: Invalid, Error: err.Error()}).AppendJSON(nil)
			if !json.Valid(receipt) || len(receipt) > 1000 {
				t.Fatalf("the receipt is %s", receipt)
			}
			return
		}
		again, _ := Compile(nil, tx.AppendJSON(nil), 0)
		if !json.Valid(bytes.TrimPrefix(body, []byte("\ufeff"))) || !bytes.Equal(again, form) {
			t.Fatalf("it was written as %s", tx.AppendJSON(nil))
		}
	})
}

func BenchmarkCompile(b *testing.B) {
	body := []byte(purchase)
	var form []byte
	b.ReportAllocs()
	for b.Loop() {
		form, _ = Compile(form[:0], body, 0)
	}
}
