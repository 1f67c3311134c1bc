package protocol_test

import (
	"bytes"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/memcas/memcas/protocol"
	"github.com/memcas/memcas/store"
)

// The replies themselves are checked by the transcripts, against real servers.
// These tests check what holds for any input.

// answer stands in for the store. It gives every status in turn, and depends on
// nothing but the operation, so that two runs can be compared.
func answer(op *store.Op) store.Result {
	status := store.Status(len(op.Key) % 16)
	if status > store.Unknown {
		status = store.OK
	}
	r := store.Result{Status: status, Flags: op.Flags, Token: 7, Number: op.Delta, Size: len(op.Key)}
	if op.Kind == store.Get && op.Mode&store.NoValue == 0 {
		r.Value = op.Key
	}
	return r
}

// converse feeds input to s in pieces of the given size. Each time, it runs at
// most limit of the operations and decodes again, as a server does that has to
// stop short. It returns the replies, and a log of what was asked.
func converse(t *testing.T, s protocol.Session, input []byte, piece, limit int) (replies, asked string) {
	t.Helper()
	var (
		p       protocol.Pipeline
		out     protocol.Output
		log     strings.Builder
		pending []byte
	)
	for quit := false; len(input) > 0 && !quit; {
		n := min(piece, len(input))
		pending, input = append(pending, input[:n]...), input[n:]
		for !quit {
			bookmark := s
			used := s.Decode(pending, &p, 256)
			if len(p.Batch.Ops) > limit {
				s = bookmark
				used = s.Decode(pending, &p, limit)
			}
			if used == 0 {
				break
			}
			p.Batch.Results = p.Batch.Results[:0]
			for i := range p.Batch.Ops {
				op := &p.Batch.Ops[i]
				if s.Locked() || len(op.Key) == 0 || len(op.Key) > store.MaxKeyLen || len(op.Value) > s.MaxValue {
					t.Fatalf("this operation should not have been decoded: %+v", op)
				}
				fmt.Fprintf(&log, "%d %d %q %q %d %d\n", op.Kind, op.Mode, op.Key, op.Value, op.Token, op.Delta)
				p.Batch.Results = append(p.Batch.Results, answer(op))
			}
			s.Encode(&out, &p)
			if r := &p.Then; r.Command != protocol.None {
				fmt.Fprintf(&log, "command %d %d %q %q %q\n", r.Command, r.Number, r.Group, r.User, r.Password)
				s.LoggedIn = s.LoggedIn || string(r.Password) == "secret"
				quit = r.Command == protocol.Quit
			}
			pending = pending[used:]
		}
	}
	return string(bytes.Join(out.Slices(nil), nil)), log.String()
}

// fuzzSession checks that the outcome does not depend on how the input is split
// or batched, and that nothing decodes before login or beyond the limits.
func fuzzSession(f *testing.F, seeds ...[]byte) {
	f.Helper()
	for i, seed := range seeds {
		f.Add(seed, uint8(i), false)
		f.Add(seed, uint8(i), true)
	}
	f.Fuzz(func(t *testing.T, input []byte, split uint8, login bool) {
		s := protocol.Session{MaxValue: 20, NeedLogin: login}
		replies, asked := converse(t, s, input, len(input), 256)
		splitReplies, splitAsked := converse(t, s, input, 1+int(split>>2), 1+int(split&3))
		if replies != splitReplies || asked != splitAsked {
			t.Errorf("whole:\n%s%q\nsplit:\n%s%q", asked, replies, splitAsked, splitReplies)
		}
	})
}

func FuzzText(f *testing.F) {
	fuzzSession(f,
		[]byte("set login 0 0 8\r\nu secret\r\nget a bb key-of-16-bytes- c\r\ngats 5  x y\n"),
		[]byte("set k 1 2 3 noreply\r\nabc\r\ncas k 0 0 1 99\r\nx\r\nappend k 0 0 21\r\n123456789012345678901\r\n"),
		[]byte("add k 0 0 1\r\nxyz\r\nprepend k x 0 1\r\na\r\nreplace k 0 -1 0\r\n\r\n"),
		[]byte("incr k 1\r\ndecr k 18446744073709551616\r\ntouch k 2592001\r\ndelete k 0 noreply\r\n"),
		[]byte("flush_all 1\r\nstats cachedump 1 0\r\nlru_crawler metadump 1,2\r\nverbosity 1\r\ncache_memlimit 9\r\nquit\r\n"),
		[]byte("version\r\nslabs automove 1\r\nshutdown graceful\r\n\r\nPOST / HTTP/1.1\r\nget k\r\n"),
		[]byte("cas \xc3\xa9 4294967295 +60 0 18446744073709551615 noreply\r\n\r\n gets a\rb \tc\r\r\ndecr  k 1x noreply\n"),
	)
}

func FuzzMeta(f *testing.F) {
	fuzzSession(f,
		[]byte("set login 0 0 8\r\nu secret\r\nmg key-of-16-bytes- t T5 v k c f s h l Oab N1 R2 u\r\nmn\r\n"),
		[]byte("ms a2V5 2 b k c s MA N5 F1 q\r\nhi\r\nms k 1 C5 I E9\r\nx\r\nms k 1 !\r\nx\r\n"),
		[]byte("md k x I T1 C2 q O1\r\nma key-of-16-bytes- MD D2 J3 N0 v t c\r\nme key-of-16-bytes-\r\n"),
		[]byte("mg a\r\nmg k C1 W10 v\r\nms k 1 ME W5\r\nx\r\nms k 21 ME W5\r\n123456789012345678901\r\n"),
		// Flags that repeat are read once.
		[]byte("mg a v k\r\nmg key-of-16-bytes- v k\r\nmg "+strings.Repeat("k", 251)+" v k\r\nmg a2V5 b k\r\nmg YQ== b k\r\nma a\r\nmd a\r\nmd b\r\n"),
		[]byte("ms a 21 T5\r\n123456789012345678901\r\nms b 1 T5\r\nx\r\nms c 2 T5\r\nyy\r\nms d 21 T5\r\n123456789012345678901\r\nms e 1 T5\r\nzzz\r\n"),
	)
}

func FuzzBinary(f *testing.F) {
	codec := protocol.Codec{Syntax: protocol.BinarySyntax}
	seed := codec.AppendLogin(nil, "u", "secret")
	var seeds [][]byte
	for kind := store.Get; kind <= store.Decr; kind++ {
		op := store.Op{Kind: kind, Key: []byte("key-of-16-bytes-")}
		if kind >= store.Set && kind <= store.Prepend {
			op.Value = bytes.Repeat([]byte("v"), 5*int(kind))
		}
		var err error
		seed, err = codec.AppendRequest(seed, &op)
		if err != nil {
			f.Fatal(err)
		}
		seeds = append(seeds, bytes.Clone(seed))
	}
	for code := range byte(0x26) { // every opcode, with no body
		seeds = append(seeds, append([]byte{0x80, code}, make([]byte, 22)...))
	}
	fuzzSession(f, seeds...)
}

func TestLooseLinesMeanTheSame(t *testing.T) {
	for loose, strict := range map[string]string{
		"  gets  a  b  \n":                          "gets a b\r\n",
		"cas  k  +1  +2  01  9  x  noreply \nv\r\n": "cas k 1 2 1 9 noreply\r\nv\r\n",
		"incr k 000000000000000000000000000007 x\n": "incr k 7\r\n",
		"delete k 0\n":                              "delete k\r\n",
	} {
		s := protocol.Session{MaxValue: 1}
		replies, asked := converse(t, s, []byte(loose), len(loose), 256)
		wantReplies, wantAsked := converse(t, s, []byte(strict), len(strict), 256)
		if asked == "" || asked != wantAsked || replies != wantReplies {
			t.Errorf("%q gave %q after %q, want %q after %q", loose, replies, asked, wantReplies, wantAsked)
		}
	}
}

func TestErrorEndsAGetLine(t *testing.T) {
	const hit, unavailable = "key-of-16-bytes-", "eleven-long"
	for limit := 1; limit <= 4; limit++ {
		input := fmt.Sprintf("get %s %s %s %s\r\nget m\r\n", hit, unavailable, hit, hit)
		got, _ := converse(t, protocol.Session{}, []byte(input), len(input), limit)
		want := fmt.Sprintf("VALUE %s 0 16\r\n%s\r\nSERVER_ERROR not applied: %s\r\nEND\r\n", hit, hit, unavailable)
		if got != want {
			t.Errorf("in batches of %d: got %q, want %q", limit, got, want)
		}
	}
}

func TestLongKeyRefusesAWholeGetLine(t *testing.T) {
	input := "get" + strings.Repeat(" key-of-16-bytes-", 1000) + " " + strings.Repeat("k", 251) + "\r\nmn\r\n"
	got, asked := converse(t, protocol.Session{}, []byte(input), 100, 256)
	if want := "CLIENT_ERROR bad command line format\r\nMN\r\n"; got != want || asked != "" {
		t.Errorf("got %.100q after %.100q, want %q", got, asked, want)
	}
}

func TestStrangerIsHungUpOn(t *testing.T) {
	got, asked := converse(t, protocol.Session{NeedLogin: true}, bytes.Repeat([]byte("get k\r\n"), 1000), 100, 256)
	if len(got) > 4<<10 || !strings.HasPrefix(asked, fmt.Sprintf("command %d ", protocol.Quit)) {
		t.Errorf("%d bytes of replies, and %q", len(got), asked)
	}
}

func TestListedKeysStayOnTheirLine(t *testing.T) {
	for request, want := range map[string]string{
		"stats cachedump 1 0":      `^ITEM a%0D%0AEND%20%2B \[0 b; 0 s\]\r\nEND\r\n$`,
		"lru_crawler metadump all": `^OK\r\nkey=a%0D%0AEND%20%2B exp=-1 [a-z0-9= ]+\nEND\r\n$`,
		"lru_crawler mgdump all":   `^OK\r\nmg YQ0KRU5EICs= b\r\nEN\r\n$`,
	} {
		var (
			s   protocol.Session
			p   protocol.Pipeline
			out protocol.Output
		)
		s.Decode([]byte(request+"\r\n"), &p, 1)
		out.BeginListing(&p.Then)
		out.Listed(&p.Then, store.Item{Key: "a\r\nEND +"}, time.Now())
		out.Done(&p.Then)
		if got := bytes.Join(out.Slices(nil), nil); !regexp.MustCompile(want).Match(got) {
			t.Errorf("%s gave %q", request, got)
		}
	}
}

func ExampleSession() {
	var (
		session  = protocol.Session{MaxValue: 1 << 20}
		pipeline protocol.Pipeline
		out      protocol.Output
	)
	st, _ := store.New(store.Options{})
	defer st.Close()

	used := session.Decode([]byte("set k 0 0 2\r\n41\r\nincr k 1\r\nget k"), &pipeline, 256)
	st.Do(&pipeline.Batch)
	session.Encode(&out, &pipeline)
	fmt.Printf("%d bytes gave %q\n", used, bytes.Join(out.Slices(nil), nil))
	// Output: 27 bytes gave "STORED\r\n42\r\n"
}

// BenchmarkSession times the protocols by themselves, for each operation.
func BenchmarkSession(b *testing.B) {
	const depth = 32
	key, value := []byte("key:0123456789abcdef"), bytes.Repeat([]byte("v"), 32)
	ops := map[string]store.Op{
		"get":  {Kind: store.Get, Key: key},
		"set":  {Kind: store.Set, Key: key, Value: value},
		"incr": {Kind: store.Incr, Key: key, Delta: 1},
		"cas":  {Kind: store.Set, Mode: store.IfToken, Key: key, Value: value, Token: 1 << 47},
	}
	for _, syntax := range []protocol.Syntax{protocol.TextSyntax, protocol.MetaSyntax, protocol.BinarySyntax} {
		for name, op := range ops {
			b.Run(syntax.String()+"/"+name, func(b *testing.B) {
				request, err := protocol.Codec{Syntax: syntax}.AppendRequest(nil, &op)
				if err != nil {
					b.Fatal(err)
				}
				input := bytes.Repeat(request, depth)
				s := protocol.Session{MaxValue: 1 << 20}
				var p protocol.Pipeline
				var out protocol.Output
				for range depth {
					p.Batch.Results = append(p.Batch.Results, store.Result{Value: value, Token: 1 << 47, Number: 1 << 30})
				}
				for i := 0; i < b.N; i += depth {
					s.Decode(input, &p, depth)
					s.Encode(&out, &p)
					out.Reset()
				}
			})
		}
	}
}

func TestMetaNumbersCannotBeEmpty(t *testing.T) {
	for _, flag := range "TNRCEFDJW" {
		input := fmt.Sprintf("ms k 1 ME %c\r\nv\r\n", flag)
		got, asked := converse(t, protocol.Session{MaxValue: 1}, []byte(input), len(input), 1)
		if !strings.HasPrefix(got, "CLIENT_ERROR ") || asked != "" {
			t.Errorf("a bare %c gave %q after %q", flag, got, asked)
		}
	}
}
