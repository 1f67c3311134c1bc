package protocol

import (
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/memcas/memcas/store"
)

var commonRequests = []string{
	"get k\r\n",
	"gets a-key-of-twenty-bytes\r\n",
	"get " + strings.Repeat("k", store.MaxKeyLen) + "\r\n",
	"set k 4294967295 60 3\r\nabc\r\n",
	"set \xc3\xa9 0 0 0 noreply\r\n\r\n",
	"set k 0 0 10\r\n0123456789\r\n",
	"cas k 1 2 1 123456789012345\r\nx\r\n",
	"cas k 1 2 1 18446744073709551615 noreply\r\nx\r\n",
	"incr k 1\r\n",
	"decr counter 999999999999999999 noreply\r\n",
}

// checkCommon reports whether the fast path takes the request at the start of in. If
// so, it must give what the general decoder gives.
func checkCommon(t *testing.T, in []byte) bool {
	t.Helper()
	s := Session{Dialect: ASCII, MaxValue: 10}
	var op store.Op
	var format replyFormat
	length := s.decodeCommonRequest(in, &op, &format)
	if length == 0 {
		if !reflect.ValueOf(op).IsZero() || !reflect.ValueOf(format).IsZero() {
			t.Fatalf("%q was left, but changed %+v and %+v", in, op, format)
		}
		return false
	}
	p := Pipeline{limit: 2}
	if want := s.decodeText(in, &p); length != want || len(p.formats) != 1 || p.ended() {
		t.Fatalf("%q took %d bytes, want %d bytes and %+v", in, length, want, p)
	}
	if want := p.Batch.Ops[0].TTL; (op.TTL - want).Abs() < time.Second/2 { // a date depends on the clock
		op.TTL = want
	}
	if !reflect.DeepEqual(op, p.Batch.Ops[0]) || !reflect.DeepEqual(format, p.formats[0]) {
		t.Fatalf("%q gave %+v and %+v, want %+v and %+v", in, op, format, p.Batch.Ops[0], p.formats[0])
	}
	return true
}

func TestFastPathAgreesWithTheGeneralDecoder(t *testing.T) {
	const alphabet = "  \r\n\t\x00\xff+-0019sk"
	random := rand.New(rand.NewPCG(1, 1))
	for _, request := range commonRequests {
		if !checkCommon(t, []byte(request)) {
			t.Errorf("the fast path left %q", request)
		}
		for length := range len(request) {
			if checkCommon(t, []byte(request[:length])) {
				t.Errorf("the fast path took the unfinished %q", request[:length])
			}
		}
		for range 5000 {
			in := request + "get next\r\n"
			for range 1 + random.IntN(2) { // each edit inserts, replaces or deletes a byte
				at, inserted := random.IntN(len(request)), alphabet[random.IntN(len(alphabet)):][:random.IntN(2)]
				in = in[:at] + inserted + in[at+random.IntN(2):]
			}
			checkCommon(t, []byte(in))
		}
	}
}

func FuzzFastPath(f *testing.F) {
	for _, request := range commonRequests {
		f.Add([]byte(request))
	}
	f.Fuzz(func(t *testing.T, in []byte) { checkCommon(t, in) })
}
