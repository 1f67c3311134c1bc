// Package txnload holds the workloads that run transactions on memcas: a [Purchase]
// and a [Queue]. Each checks its totals at the end.
package txnload

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"

	"github.com/memcas/memcas/bench/internal/driver"
	"github.com/memcas/memcas/internal/txn"
	"github.com/memcas/memcas/protocol"
	"github.com/memcas/memcas/store"
)

var (
	textCodec = protocol.Codec{NoTokens: true}
	metaCodec = protocol.Codec{Syntax: protocol.MetaSyntax, NoTokens: true}
)

// Supported reports whether the server behind conn runs transactions.
func Supported(ctx context.Context, conn *driver.Conn) (bool, error) {
	stats, err := driver.Session{Conn: conn}.Stats(ctx)
	features, _ := strconv.Atoi(stats["memcas_features"]) // Other servers have no such line.
	return features >= 2, err
}

func requireSupport(ctx context.Context, conn *driver.Conn) error {
	supported, err := Supported(ctx, conn)
	if err == nil && !supported {
		return conn.Annotate(fmt.Errorf("%w: this workload needs the transactions of memcas 0.2.0", errors.ErrUnsupported))
	}
	return err
}

// A Sender sends one request at a time with a request id, as the Go client does.
// The reply to a transaction is then its receipt.
type Sender struct {
	session, seq uint64
	op           store.Op
	key          []byte // of all its transactions, since the request id tells them apart
	body         []byte
}

// AppendOp appends a request for op.
func (s *Sender) AppendOp(dst []byte, op store.Op) ([]byte, error) {
	if s.session == 0 {
		s.session = max(rand.Uint64(), 1)
	}
	s.seq++
	s.op = op
	s.op.Request = store.RequestID{Session: s.session, Seq: s.seq}
	return metaCodec.AppendRequest(dst, &s.op)
}

// ParseResult parses the reply to AppendOp. n is zero if it is not complete.
func (s *Sender) ParseResult(buf []byte) (r store.Result, n int, err error) {
	n, err = metaCodec.ParseReply(buf, &s.op, &r)
	return r, n, err
}

// AppendTxn appends a request for t.
func (s *Sender) AppendTxn(dst []byte, t *txn.Txn) ([]byte, error) {
	if s.key == nil {
		s.key = []byte(txn.KeyPrefix + uniqueName())
	}
	s.body = t.AppendJSON(s.body[:0])
	return s.AppendOp(dst, store.Op{Kind: store.Set, Key: s.key, Value: s.body})
}

// ParseReceipt parses the reply to AppendTxn. n is zero if it is not complete.
func (s *Sender) ParseReceipt(buf []byte) (receipt *txn.Receipt, n int, err error) {
	r, n, err := s.ParseResult(buf)
	if n == 0 || err != nil {
		return nil, n, err
	}
	if r.Status != store.OK {
		return nil, n, fmt.Errorf("a transaction got the reply %.200q", buf[:n])
	}
	receipt, err = txn.ParseReceipt(r.Value)
	if err != nil {
		return nil, n, driver.Wrong("%.200q is no receipt: %w", r.Value, err)
	}
	return receipt, n, nil
}

// Failure returns an error that describes a receipt which the workload did not expect.
func Failure(step string, receipt *txn.Receipt) error {
	if receipt.Reason == txn.NoMemory {
		return fmt.Errorf("%s: out of memory; raise the server's --pin-memory", step)
	}
	return driver.Wrong("%s gave the receipt %s", step, receipt.AppendJSON(nil))
}

// readNumber reads a counter, or the length of a queue. An absent key gives zero.
func readNumber(ctx context.Context, conn *driver.Conn, key []byte) (int64, error) {
	r, err := driver.Session{Conn: conn, Codec: textCodec}.Do(ctx, store.Op{Key: key})
	if err != nil || r.Status == store.NotFound {
		return 0, err
	}
	n, err := strconv.ParseInt(string(r.Value), 10, 64)
	if err != nil {
		return 0, fmt.Errorf("reading %s gave %.80q", key, r.Value)
	}
	return n, nil
}

// deleteKeys deletes n keys, present or not. key appends the name of key i.
func deleteKeys(ctx context.Context, conn *driver.Conn, n int, key func(dst []byte, i int) []byte) error {
	return driver.Session{Conn: conn, Codec: textCodec}.EachOp(ctx, n, func(i int, op *store.Op) {
		op.Kind = store.Delete
		op.Key = key(op.Key[:0], i)
	}, func(_ int, op *store.Op, r *store.Result) error {
		if r.Status != store.OK && r.Status != store.NotFound {
			return fmt.Errorf("deleting %s gave %q", op.Key, r.Value)
		}
		return nil
	})
}

// uniqueName returns a name for one run, so that runs can share a server.
func uniqueName() string { return fmt.Sprintf("%08x", rand.Uint32()) }
