package client_test

import (
	"bytes"
	"context"
	"net"
	"sync/atomic"
	"testing"

	"github.com/memcas/memcas/client"
)

// A firstWriteLoser passes a connection's bytes on. Once, it spoils a request to
// store "one", and makes the reply say that the outcome is unknown. A node does
// the same to a write that it loses in an election.
type firstWriteLoser struct {
	net.Conn
	used *atomic.Bool
}

func (c firstWriteLoser) Write(p []byte) (int, error) {
	if bytes.Contains(p, []byte("\r\none\r\n")) && !c.used.Swap(true) {
		p = bytes.Replace(p, []byte(" Y"), []byte(" !"), 1)
	}
	return c.Conn.Write(p)
}

func (c firstWriteLoser) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	copy(p, bytes.Replace(p[:n], []byte("CLIENT_ERROR"), []byte("SERVER_ERROR"), 1))
	return n, err
}

func TestBatchKeepsTheOrderOfWritesToOneKey(t *testing.T) {
	onMemcas(t, func(t *testing.T, opts client.Options) {
		var used atomic.Bool
		opts.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, address)
			return firstWriteLoser{conn, &used}, err
		}
		c := connect(t, opts)
		var batch client.Batch
		batch.Set(client.Item{Key: "pin:k", Value: []byte("one")}, client.Forever)
		batch.Set(client.Item{Key: "pin:k", Value: []byte("two")}, client.Forever)
		must(t, c.Write(patient(t), &batch))
		equal(t, "whether a write was lost", used.Load(), true)
		equal(t, "the value", valueOf(t, c, "pin:k"), "two")
	})
}
