package server_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/memcas/memcas/internal/testbed"
	"github.com/memcas/memcas/protocol"
	"github.com/memcas/memcas/server"
	"github.com/memcas/memcas/store"
)

func randomValue(random *rand.Rand, n int) []byte {
	value := make([]byte, n)
	for i := range value {
		value[i] = 'a' + byte(random.IntN(26))
	}
	return value
}

// sendInPieces waits for the server to read each piece before it sends the next.
func (f fixture) sendInPieces(c *testbed.Conn, request []byte, cuts ...int) {
	before, from := f.stat("bytes_read"), 0
	for _, cut := range cuts {
		c.Send(string(request[from:cut]))
		f.await("bytes_read", before+uint64(cut))
		from = cut
	}
	c.Send(string(request[from:]))
}

// exchange reads the replies to ops, which have been sent.
func exchange(t *testing.T, c *testbed.Conn, codec protocol.Codec, ops []store.Op) (results []store.Result) {
	t.Helper()
	var in []byte
	chunk := make([]byte, 1<<20)
	for len(results) < len(ops) {
		var result store.Result
		n, err := codec.ParseReply(in, &ops[len(results)], &result)
		if err != nil {
			t.Fatal(err)
		}
		if n > 0 {
			results, in = append(results, result), in[n:]
			continue
		}
		n, err = c.Read(chunk)
		if err != nil {
			t.Fatal(err)
		}
		in = append(in, chunk[:n]...)
	}
	return results
}

func TestLargeValuesArriveInAnyPieces(t *testing.T) {
	onSlowDisk(t, server.Config{}, func(t *testing.T, f fixture, disk *slowDisk) {
		disk.run()
		random := rand.New(rand.NewPCG(1, 2))
		for _, syntax := range []protocol.Syntax{protocol.TextSyntax, protocol.MetaSyntax, protocol.BinarySyntax} {
			codec := protocol.Codec{Syntax: syntax}
			for round := range 8 {
				c, key := f.dial(), []byte([]string{"k", "k", "k", "pin:k"}[round%4])
				value := randomValue(random, 33_000+random.IntN(300_000))
				ops := []store.Op{
					{Kind: store.Set, Key: key, Value: value, Flags: 7},
					{Kind: store.Get, Key: key},
					{Kind: store.Append, Key: key, Value: []byte("!")},
					{Kind: store.Get, Key: key},
				}
				var request []byte
				var ends []int
				for i := range ops {
					var err error
					request, err = codec.AppendRequest(request, &ops[i])
					if err != nil {
						t.Fatal(err)
					}
					ends = append(ends, len(request))
				}
				// The last cut falls around the end of the value.
				f.sendInPieces(c, request, 1+random.IntN(20_000), 25_000, ends[0]-3+round%5)
				results := exchange(t, c, codec, ops)
				if results[0].Status != store.OK || !bytes.Equal(results[1].Value, value) || results[1].Flags != 7 ||
					string(results[3].Value) != string(value)+"!" {
					t.Fatalf("syntax %d, round %d: wrong replies", syntax, round)
				}
				c.Close()
			}
		}
		f.await("buffer_bytes", 0)
	})
}

func TestUnfinishedLargeValueChangesNothing(t *testing.T) {
	onBothDrivers(t, server.Config{}, func(_ *testing.T, f fixture) {
		reply := f.setLarge(100_000)
		request := []byte("set k 0 0 100000\r\n" + strings.Repeat("x", 100_000) + "??get k\r\n")
		c := f.dial()
		f.sendInPieces(c, request, 50_000)
		c.Expect("CLIENT_ERROR bad data chunk\r\n" + reply)

		f.await("buffer_bytes", 0)
		c.Send(string(request[:50_000]))
		f.await("buffer_bytes", 100_000)
		c.Close()
		f.await("buffer_bytes", 0)
		c = f.dial()
		c.Send("get k\r\n")
		c.Expect(reply)
	})
}

func TestRefusedLargeValueReportsItsSize(t *testing.T) {
	onBothDrivers(t, server.Config{}, func(_ *testing.T, f fixture) {
		c := f.dial()
		f.sendInPieces(c, []byte("ms absent 100000 MR s\r\n"+strings.Repeat("x", 100_000)+"\r\n"), 50_000)
		c.Expect("NS s100000\r\n")
	})
}

func TestSlowReaderGetsTheValueThatItAskedFor(t *testing.T) {
	onSlowDisk(t, server.Config{}, func(t *testing.T, f fixture, _ *slowDisk) {
		const size, gets = 1 << 20, 24 // more than the sockets take
		set := func(letter byte) {
			if _, err := f.Store.Set("k", bytes.Repeat([]byte{letter}, size), 0); err != nil {
				t.Fatal(err)
			}
		}
		set('a')
		c := f.dial()
		c.Send(strings.Repeat("mg k v\r\n", gets))
		for i := range gets {
			c.Expect(fmt.Sprintf("VA %d\r\n", size))
			set(byte('b' + i))
			if value := c.Next(size + 2); strings.Count(value, value[:1]) != size {
				t.Fatalf("reply %d mixes two values", i)
			}
		}
	})
}
