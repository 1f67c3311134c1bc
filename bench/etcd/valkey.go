package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strconv"

	"github.com/memcas/memcas/bench/internal/driver"
	"github.com/memcas/memcas/bench/internal/txnload"
)

// valkey syncs each write before its reply, as memcas does. It writes no RDB
// snapshots, which would cost it time and add no safety.
type valkey struct {
	program string
	flags   []string
}

func (v valkey) command(g *group, i int) []string {
	host, port, _ := net.SplitHostPort(g.addrs[i]) // The address came from a listener.
	line := []string{v.program, "--bind", host, "--port", port, "--dir", g.dataDir(i), "--appendonly", "yes", "--appendfsync", "always", "--save", ""}
	return append(line, v.flags...)
}

func (valkey) open(*driver.Conn) error { return nil }

func (valkey) version(ctx context.Context, conn *driver.Conn) (string, error) {
	fields, err := ask(ctx, conn, words("INFO server")...)
	line := regexp.MustCompile(`valkey_version:\S+`).Find(slices.Concat(fields...))
	_, version, _ := bytes.Cut(line, []byte(":"))
	return string(version), err
}

func (valkey) keyValue() keyValueProtocol { return new(respProtocol) }

type respProtocol struct{ fields [][]byte }

func (*respProtocol) appendSet(dst, key, value []byte) ([]byte, error) {
	return appendCommand(dst, []byte("SET"), key, value), nil
}

func (p *respProtocol) parseSet(buf []byte) (int, error) {
	value, n, err := p.parseGet(buf)
	if n > 0 && string(value) != "OK" {
		return n, unexpectedReply(buf[:n])
	}
	return n, err
}

func (*respProtocol) appendGet(dst, key []byte) ([]byte, error) {
	return appendCommand(dst, []byte("GET"), key), nil
}

func (p *respProtocol) parseGet(buf []byte) (value []byte, n int, err error) {
	p.fields, n, err = parseRESP(buf, p.fields[:0])
	if len(p.fields) > 0 {
		value = p.fields[0]
	}
	return value, n, err
}

// purchaseScript does what the transaction of a [txnload.Purchase] does, in the
// fewest commands. Its keys are the receipt, the buyer, the stock and the orders.
// Its arguments are the order and the receipt's TTL.
const purchaseScript = `
local receipt = redis.call('GET', KEYS[1])
if receipt then return receipt end
if not redis.call('SET', KEYS[2], ARGV[1], 'NX') then
  receipt = 'exists'
else
  local left = redis.call('DECR', KEYS[3])
  if left < 0 then
    redis.call('INCR', KEYS[3])
    redis.call('DEL', KEYS[2])
    receipt = 'sold out'
  else
    receipt = 'ok ' .. redis.call('XADD', KEYS[4], '*', 'v', ARGV[1])
  end
end
redis.call('SET', KEYS[1], receipt, 'EX', ARGV[2])
return receipt`

// luaPurchase is Valkey's side of a [txnload.Purchase]. It is its own script.
type luaPurchase struct {
	respProtocol
	sha, ttl              []byte
	receipt, buyer, order []byte
	started, confirmed    int64
}

func (p *luaPurchase) Prepare(ctx context.Context, conn *driver.Conn) error {
	fields, err := ask(ctx, conn, []byte("SCRIPT"), []byte("LOAD"), []byte(purchaseScript))
	if err != nil {
		return err
	}
	p.sha = slices.Concat(fields...)
	p.ttl = fmt.Append(nil, txnload.ReceiptTTL.Seconds())
	return setKey(ctx, conn, p, []byte("stock"), fmt.Append(nil, txnload.InitialStock))
}

func (p *luaPurchase) Script(int) driver.Script { return p }

func (p *luaPurchase) Request(dst []byte) ([]byte, int, error) {
	p.receipt = strconv.AppendInt(append(p.receipt[:0], "receipt/"...), p.started, 10)
	p.buyer = strconv.AppendInt(append(p.buyer[:0], "buyer/"...), p.started, 10)
	p.order = strconv.AppendInt(append(p.order[:0], "order-"...), p.started, 10)
	p.started++
	return appendCommand(dst, []byte("EVALSHA"), p.sha, []byte("4"), p.receipt, p.buyer, []byte("stock"), []byte("orders"), p.order, p.ttl), 1, nil
}

func (p *luaPurchase) Reply(buf []byte, c *driver.Counts) (int, bool, error) {
	receipt, n, err := p.parseGet(buf)
	if n == 0 || err != nil {
		return n, false, err
	}
	if !bytes.HasPrefix(receipt, []byte("ok ")) {
		return n, false, driver.Wrong("a purchase gave the receipt %q", receipt)
	}
	p.confirmed++
	return counted(c, n, nil)
}

func (p *luaPurchase) Verify(ctx context.Context, conn *driver.Conn) error {
	left, stockErr := askNumber(ctx, conn, "GET stock")
	orders, ordersErr := askNumber(ctx, conn, "XLEN orders")
	var buyers int64
	buyersErr := conn.Each(ctx, int(p.started), func(dst []byte, i int) ([]byte, error) {
		return p.appendGet(dst, fmt.Append(nil, "buyer/", i))
	}, func(buf []byte, _ int) (int, error) {
		order, n, err := p.parseGet(buf)
		if n > 0 && order != nil {
			buyers++
		}
		return n, err
	})
	if err := errors.Join(stockErr, ordersErr, buyersErr); err != nil {
		return err
	}
	return txnload.CheckSale(txnload.InitialStock-left, orders, buyers, p.confirmed, 0)
}

// stream is Valkey's side of a [txnload.Queue]: a stream with a consumer group.
// It does not delete acknowledged messages, which would be a fourth command.
type stream struct {
	waiting int // messages that are put before the run
	ledger  txnload.Ledger[string]
}

func (s *stream) Prepare(ctx context.Context, conn *driver.Conn) error {
	if _, err := ask(ctx, conn, words("XGROUP CREATE queue workers $ MKSTREAM")...); err != nil {
		return err
	}
	p := &streamProducer{stream: s}
	return conn.Each(ctx, s.waiting, func(dst []byte, _ int) ([]byte, error) {
		dst, _, err := p.Request(dst)
		return dst, err
	}, func(buf []byte, _ int) (int, error) {
		n, _, err := p.Reply(buf, nil)
		return n, err
	})
}

func (s *stream) Script(i int) driver.Script {
	if i%2 == 0 {
		return &streamProducer{stream: s}
	}
	take := fmt.Sprintf("XREADGROUP GROUP workers w%d COUNT 1 BLOCK %d STREAMS queue >", i, txnload.TakeWait.Milliseconds())
	return &streamWorker{stream: s, take: appendCommand(nil, words(take)...)}
}

func (s *stream) Verify(ctx context.Context, conn *driver.Conn) error {
	fields, err := ask(ctx, conn, words("XINFO GROUPS queue")...)
	if err != nil {
		return err
	}
	var left int64
	for pair := range slices.Chunk(fields, 2) {
		name := string(pair[0])
		if name == "pending" || name == "lag" { // taken, and not yet taken
			n, err := strconv.ParseInt(string(pair[len(pair)-1]), 10, 64)
			if err != nil {
				return err
			}
			left += n
		}
	}
	return s.ledger.Check(left)
}

type streamProducer struct {
	respProtocol
	stream *stream
}

var addMessage = appendCommand(nil, append(words("XADD queue * v"), txnload.Message)...)

func (p *streamProducer) Request(dst []byte) ([]byte, int, error) {
	return append(dst, addMessage...), 0, nil
}

func (p *streamProducer) Reply(buf []byte, _ *driver.Counts) (int, bool, error) {
	_, n, err := p.parseGet(buf)
	if n > 0 {
		p.stream.ledger.Put(1)
	}
	return n, true, err
}

type streamWorker struct {
	stream *stream
	take   []byte
	fields [][]byte
	id     string // of the message to acknowledge, if it has one
}

func (w *streamWorker) Underway() bool { return w.id != "" }

func (w *streamWorker) Request(dst []byte) ([]byte, int, error) {
	if w.id == "" {
		return append(dst, w.take...), 0, nil
	}
	return appendCommand(dst, []byte("XACK"), []byte("queue"), []byte("workers"), []byte(w.id)), 0, nil
}

func (w *streamWorker) Reply(buf []byte, c *driver.Counts) (n int, last bool, err error) {
	w.fields, n, err = parseRESP(buf, w.fields[:0])
	switch {
	case n == 0 || err != nil:
		return n, false, err
	case w.id != "" && len(w.fields) == 1 && string(w.fields[0]) == "1":
		w.id = ""
		return counted(c, n, nil)
	case w.id == "" && len(w.fields) == 0: // No message came in time.
		return n, true, nil
	case w.id == "" && len(w.fields) == 4: // the stream, the id, a name and its value
		w.id = string(w.fields[1])
		return n, true, w.stream.ledger.Deliver(w.id, w.fields[3])
	}
	return n, false, unexpectedReply(buf[:n])
}
