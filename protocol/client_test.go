package protocol

import (
	"encoding/hex"
	"errors"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/memcas/memcas/store"
)

var (
	textCodec   = Codec{Syntax: TextSyntax}
	metaCodec   = Codec{Syntax: MetaSyntax}
	binaryCodec = Codec{Syntax: BinarySyntax}
)

// clientHex decodes hexadecimal with spaces between the fields.
func clientHex(s string) string {
	b, err := hex.DecodeString(strings.ReplaceAll(s, " ", ""))
	if err != nil {
		panic(err)
	}
	return string(b)
}

type clientExchange struct {
	codec          Codec
	op             store.Op
	request, reply string
	want           store.Result
}

func clientExchanges() []clientExchange {
	k, v := []byte("k"), []byte("hi")
	hit := store.Result{Flags: 7, Size: 2, Token: 9, Value: v}
	get := store.Op{Key: k}
	cas := store.Op{Kind: store.Set, Mode: store.IfToken, Key: k, Value: v, Flags: 7, TTL: 1500 * time.Millisecond, Token: 9}
	add := store.Op{Kind: store.Add, Key: k, Value: v}
	decr := store.Op{Kind: store.Decr, Key: k, Delta: 3}
	status := func(s store.Status) store.Result { return store.Result{Status: s} }
	const noToken = " 00000000 0000000000000000 "
	return []clientExchange{
		{textCodec, get, "gets k\r\n", "VALUE k 7 2 9\r\nhi\r\nEND\r\n", hit},
		{Codec{NoTokens: true}, get, "get k\r\n", "VALUE k 0 0\r\n\r\nEND\r\n", store.Result{Value: []byte{}}},
		{textCodec, get, "gets k\r\n", "SERVER_ERROR not applied: no leader\r\n", store.Result{Status: store.Unavailable, Value: []byte("no leader")}},
		{textCodec, store.Op{Key: k, Mode: store.SetTTL, TTL: time.Minute}, "gats 60 k\r\n", "END\r\n", status(store.NotFound)},
		{textCodec, store.Op{Key: k, Mode: store.SetTTL | store.NoValue, TTL: -1}, "touch k 2592001\r\n", "TOUCHED\r\n", store.Result{}},
		{textCodec, cas, "cas k 7 2 2 9\r\nhi\r\n", "EXISTS\r\n", status(store.Conflict)},
		{textCodec, add, "add k 0 0 2\r\nhi\r\n", "NOT_STORED\r\n", status(store.NotStored)},
		{textCodec, add, "add k 0 0 2\r\nhi\r\n", lineNoMemory + crlf, status(store.NoMemory)},
		{textCodec, add, "add k 0 0 2\r\nhi\r\n", lineTooLarge + crlf, status(store.TooLarge)},
		{textCodec, store.Op{Kind: store.Delete, Key: k}, "delete k\r\n", "DELETED\r\n", store.Result{}},
		{textCodec, decr, "decr k 3\r\n", "18446744073709551615\r\n", store.Result{Number: 1<<64 - 1}},
		{textCodec, decr, "decr k 3\r\n", lineNotNumber + crlf, status(store.NotNumber)},

		{metaCodec, get, "mg k v f c\r\n", "VA 2 f7 c9\r\nhi\r\n", hit},
		{metaCodec, store.Op{Key: []byte("a b")}, "mg YSBi b v f c\r\n", "EN\r\n", status(store.NotFound)},
		{metaCodec, store.Op{Key: k, Mode: store.Details | store.NoValue | store.Peek}, "mg k u s t l h f c\r\n", "HD s2 t5 l3 h1 f0 c9 X W\r\n",
			store.Result{Size: 2, Token: 9, TTL: 5 * time.Second, Idle: 3 * time.Second, State: store.Fetched | store.Stale | store.Won}},
		{metaCodec, cas, "ms k 2 C9 T2 F7 c\r\nhi\r\n", "HD c10\r\n", store.Result{Token: 10}},
		{metaCodec, add, "ms k 2 ME c\r\nhi\r\n", "NS c0\r\n", status(store.NotStored)},
		{metaCodec, add, "ms k 2 ME c\r\nhi\r\n", "SERVER_ERROR outcome unknown: why\r\n", store.Result{Status: store.Unknown, Value: []byte("why")}},
		{metaCodec, store.Op{Kind: store.Delete, Mode: store.IfToken, Key: k, Token: 9}, "md k C9\r\n", "EX\r\n", status(store.Conflict)},
		{metaCodec, decr, "ma k v MD D3 c\r\n", "NS\r\n", status(store.OutOfRange)},
		{metaCodec, store.Op{Kind: store.Incr, Mode: store.Create, Key: k, Delta: 1, Initial: 4}, "ma k v N0 J4 c\r\n", "VA 1 c9\r\n4\r\n", store.Result{Number: 4, Size: 1, Token: 9}},

		{binaryCodec, get, clientHex("80 00 0001 00 00 0000 00000001" + noToken + "6b"),
			clientHex("81 00 0000 04 00 0000 00000006 00000000 0000000000000009 00000007 6869"), hit},
		{binaryCodec, cas, clientHex("80 01 0001 08 00 0000 0000000b 00000000 0000000000000009 00000007 00000002 6b 6869"),
			clientHex("81 01 0000 00 00 0002 00000000" + noToken), status(store.Conflict)},
		{binaryCodec, add, clientHex("80 02 0001 08 00 0000 0000000b" + noToken + "00000000 00000000 6b 6869"),
			clientHex("81 02 0000 00 00 0002 00000000" + noToken), status(store.NotStored)},
		{binaryCodec, decr, clientHex("80 06 0001 14 00 0000 00000015" + noToken + "0000000000000003 0000000000000000 ffffffff 6b"),
			clientHex("81 06 0000 00 00 0000 00000008" + noToken + "0000000000000005"), store.Result{Number: 5}},
	}
}

func TestCodecExchanges(t *testing.T) {
	for _, x := range clientExchanges() {
		if got, err := x.codec.AppendRequest(nil, &x.op); string(got) != x.request || err != nil {
			t.Errorf("request is %q, %v; want %q", got, err, x.request)
		}
		var r store.Result
		for i := range len(x.reply) {
			if n, err := x.codec.ParseReply([]byte(x.reply[:i]), &x.op, &r); n != 0 || err != nil {
				t.Errorf("the partial reply %q gave %d, %v", x.reply[:i], n, err)
			}
		}
		n, err := x.codec.ParseReply([]byte(x.reply+"next"), &x.op, &r)
		if n != len(x.reply) || err != nil || !reflect.DeepEqual(r, x.want) {
			t.Errorf("%q gave %d, %v, %+v; want %+v", x.reply, n, err, r, x.want)
		}
	}
}

func TestCodecDoesNotAllocate(t *testing.T) {
	buf := make([]byte, 0, 256)
	for _, x := range clientExchanges() {
		reply := []byte(x.reply)
		var r store.Result
		if allocs := testing.AllocsPerRun(10, func() {
			_, _ = x.codec.AppendRequest(buf, &x.op)
			_, _ = x.codec.ParseReply(reply, &x.op, &r)
		}); allocs > 0 {
			t.Errorf("%q allocates %v times", x.request, allocs)
		}
	}
}

func TestCodecRefusesRequests(t *testing.T) {
	k := []byte("k")
	for _, c := range []struct {
		codec Codec
		op    store.Op
		want  error
	}{
		{textCodec, store.Op{Key: []byte("k\r\nflush_all")}, ErrBadKey},
		{metaCodec, store.Op{Key: []byte(strings.Repeat(" ", maxEncodableKey+1))}, ErrBadKey},
		{binaryCodec, store.Op{Key: make([]byte, store.MaxKeyLen+1)}, ErrBadKey},
		{binaryCodec, store.Op{}, ErrBadKey},
		{textCodec, store.Op{Kind: store.Delete, Mode: store.IfToken, Key: k, Token: 1}, ErrInexpressible},
		{binaryCodec, store.Op{Kind: store.Set, Mode: store.IfToken, Key: k}, ErrInexpressible},
		{binaryCodec, store.Op{Kind: store.Set, Key: k, TTL: maxTTL}, ErrInexpressible},
	} {
		if got, err := c.codec.AppendRequest([]byte("x"), &c.op); string(got) != "x" || !errors.Is(err, c.want) {
			t.Errorf("%v %+v gave %q, %v; want %v", c.codec.Syntax, c.op, got, err, c.want)
		}
	}
}

func TestPlainKeyChecksEveryByte(t *testing.T) {
	for _, filler := range []string{"!", "\x80", "\xff"} {
		for i := range 19 {
			for b := range 256 {
				key := []byte(strings.Repeat(filler, 19))
				key[i] = byte(b)
				if isPlainKey(key) != (b > ' ') {
					t.Errorf("isPlainKey(%q) is %v", key, b <= ' ')
				}
			}
		}
	}
}

func TestCodecRefusesReplies(t *testing.T) {
	for _, c := range []struct {
		codec Codec
		reply string
		want  error
	}{
		{textCodec, "VALUE other 0 1\r\nx\r\nEND\r\n", ErrBadReply},
		{textCodec, "VALUE k 0 1\r\nxy\r\nEND\r\n", ErrBadReply},
		{textCodec, "VALUE k 0 18446744073709551616\r\n", ErrBadReply},
		{textCodec, "STORED\r\n", ErrBadReply},
		{textCodec, strings.Repeat("x", maxReplyLine+1), ErrBadReply},
		{metaCodec, "ERROR\r\n", ReplyError("ERROR")},
		{metaCodec, "SERVER_ERROR too many waiters\r\n", ErrTooManyWaiters},
		{metaCodec, "HD cx\r\n", ErrBadReply},
		{binaryCodec, "ERROR\r\n", ErrBadReply},
	} {
		if _, err := c.codec.ParseReply([]byte(c.reply), &store.Op{Key: []byte("k")}, new(store.Result)); !errors.Is(err, c.want) {
			t.Errorf("%.40q gave %v, want %v", c.reply, err, c.want)
		}
	}
}

func TestTextLoginCannotBeStored(t *testing.T) {
	if got := textCodec.AppendLogin(nil, "ann", "pw"); string(got) != "set memcas-login 0 2592001 6\r\nann pw\r\n" {
		t.Errorf("got %q", got)
	}
}

func TestAppendWait(t *testing.T) {
	watch := store.Op{Key: []byte("k"), Mode: store.IfToken}
	if got, err := AppendWait(nil, &watch, 1500*time.Microsecond); string(got) != "mg k C0 v f c W2\r\n" || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
	if _, err := AppendWait(nil, &watch, MaxWait+1); !errors.Is(err, ErrInexpressible) {
		t.Errorf("too long a wait gave %v", err)
	}
	if _, err := AppendWait(nil, &store.Op{Kind: store.Set, Key: watch.Key}, 0); !errors.Is(err, ErrInexpressible) {
		t.Errorf("a waiting set gave %v", err)
	}
}

func TestCodecMultiGet(t *testing.T) {
	const rest = " 00000000 0000000000000000 "
	for codec, x := range map[Codec][2]string{
		textCodec: {"gets a b\r\n", "VALUE b 0 1 0\r\nx\r\nEND\r\n"},
		metaCodec: {"mg a v f k q c\r\nmg b v f k q c\r\nmn\r\n", "VA 1 f0 kYg== b c0\r\nx\r\nMN\r\n"},
		binaryCodec: {
			clientHex("800d 0001 00000000 00000001" + rest + "61 800d 0001 00000000 00000001" + rest + "62 800a 0000 00000000 00000000" + rest),
			clientHex("810d 0001 04000000 00000006" + rest + "00000000 62 78 810a 0000 00000000 00000000" + rest),
		},
	} {
		if got, err := codec.AppendMultiGet(nil, [][]byte{[]byte("a"), []byte("b")}); string(got) != x[0] || err != nil {
			t.Errorf("request is %q, %v; want %q", got, err, x[0])
		}
		var r store.Result
		key, n, err := codec.ParseHit([]byte(x[1]), &r)
		if string(key) != "b" || string(r.Value) != "x" || err != nil {
			t.Errorf("%q starts with %q, %+v, %v", x[1], key, r, err)
		}
		if key, m, err := codec.ParseHit([]byte(x[1][n:]), &r); key != nil || n+m != len(x[1]) || err != nil {
			t.Errorf("%q ends with %q, %d, %v", x[1], key, m, err)
		}
	}
}

func TestParseListings(t *testing.T) {
	if name, value, n, err := ParseStat([]byte("STAT pid 12\r\nEND")); string(name) != "pid" || string(value) != "12" || n != 13 || err != nil {
		t.Errorf("stat is %q %q, %d, %v", name, value, n, err)
	}
	want := DumpEntry{Key: "a b+", LastUsed: time.Unix(5, 0), Token: 2, Size: 63, Flags: 7, Fetched: true}
	if e, _, err := ParseDump([]byte("key=a%20b+ exp=-1 la=5 cas=2 fetch=yes cls=1 size=63 flags=7 \n")); e != want || err != nil {
		t.Errorf("entry is %+v, %v", e, err)
	}
	for reply, want := range map[string]int{"END\r\n": 5, "OK\r\nEND\r\n": 9, "OK\r\nOK\r\nEND\r\n": 13, "OK\r\n": 0} {
		if e, n, err := ParseDump([]byte(reply)); e.Key != "" || n != want || err != nil {
			t.Errorf("%q gave %+v, %d, %v", reply, e, n, err)
		}
	}
}

func FuzzCodecReplies(f *testing.F) {
	for _, x := range clientExchanges() {
		f.Add([]byte(x.reply), uint8(x.codec.Syntax), uint8(x.op.Kind))
	}
	f.Fuzz(func(t *testing.T, reply []byte, syntax, kind uint8) {
		c := Codec{Syntax: Syntax(syntax) % (BinarySyntax + 1)}
		var r store.Result
		n, _ := c.ParseReply(reply, &store.Op{Kind: store.Kind(kind) % (store.Decr + 1), Key: []byte("k")}, &r)
		_, m, _ := c.ParseHit(reply, &r)
		if min(n, m) < 0 || max(n, m) > len(reply) {
			t.Errorf("read %d and %d of %d bytes", n, m, len(reply))
		}
	})
}
