package txnload

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/memcas/memcas/bench/internal/driver"
	"github.com/memcas/memcas/internal/txn"
	"github.com/memcas/memcas/store"
)

// InitialStock is more than any run sells.
const InitialStock = 1_000_000_000_000

// ReceiptTTL is how long the receipt of a purchase is kept.
const ReceiptTTL = time.Minute

// A Purchase is a sale in which each purchase is one transaction: it adds the
// buyer, takes one from the stock and queues the order. It is sent as any
// memcached client would send it, by a set and then a get of the receipt.
type Purchase struct {
	txnPrefix, buyerPrefix string
	stock, orders          []byte

	started            atomic.Int64 // purchases are numbered from zero
	confirmed, unknown atomic.Int64
}

// NewPurchase returns a sale whose keys start with prefix, which must be pinned.
func NewPurchase(prefix string) *Purchase {
	name := uniqueName()
	prefix += name
	return &Purchase{
		txnPrefix: txn.KeyPrefix + name, buyerPrefix: prefix + "/buyer/",
		stock: []byte(prefix + "/stock"), orders: []byte(prefix + "/orders"),
	}
}

// Prepare stores the stock.
func (p *Purchase) Prepare(ctx context.Context, conn *driver.Conn) error {
	if err := requireSupport(ctx, conn); err != nil {
		return err
	}
	set := store.Op{Kind: store.Set, Key: p.stock, Value: strconv.AppendInt(nil, InitialStock, 10)}
	r, err := driver.Session{Conn: conn, Codec: textCodec}.Do(ctx, set)
	if err == nil && r.Status != store.OK {
		return fmt.Errorf("storing %s gave %q", p.stock, r.Value)
	}
	return err
}

// Script returns a buyer who makes one purchase after another.
func (p *Purchase) Script(int) driver.Script {
	b := &buyer{sale: p, set: store.Op{Kind: store.Set, TTL: ReceiptTTL}}
	b.txn.Steps = []txn.Step{{Op: txn.Add}, {Op: txn.Decr, Key: p.stock}, {Op: txn.Put, Key: p.orders}}
	return b
}

// Verify checks that each confirmed purchase has one buyer, one order and one
// thing less in stock.
func (p *Purchase) Verify(ctx context.Context, conn *driver.Conn) error {
	left, stockErr := readNumber(ctx, conn, p.stock)
	orders, ordersErr := readNumber(ctx, conn, p.orders)
	var buyers int64
	buyersErr := driver.Session{Conn: conn, Codec: textCodec}.EachOp(ctx, int(p.started.Load()), func(i int, op *store.Op) {
		op.Key = p.appendBuyer(op.Key[:0], i)
	}, func(_ int, _ *store.Op, r *store.Result) error {
		if r.Status == store.OK {
			buyers++
		}
		return nil
	})
	if err := errors.Join(stockErr, ordersErr, buyersErr); err != nil {
		return err
	}
	return CheckSale(InitialStock-left, orders, buyers, p.confirmed.Load(), p.unknown.Load())
}

// CheckSale compares the totals that a server holds with the purchases that it confirmed.
func CheckSale(sold, orders, buyers, confirmed, unknown int64) error {
	if orders != sold || buyers != sold {
		return driver.Wrong("%d things were sold, but there are %d orders and %d buyers", sold, orders, buyers)
	}
	return driver.CheckCount(sold, confirmed, unknown)
}

// CleanUp deletes the keys. The receipts expire by themselves.
func (p *Purchase) CleanUp(ctx context.Context, conn *driver.Conn) error {
	shared := [][]byte{p.stock, p.orders}
	return deleteKeys(ctx, conn, len(shared)+int(p.started.Load()), func(dst []byte, i int) []byte {
		if i < len(shared) {
			return append(dst, shared[i]...)
		}
		return p.appendBuyer(dst, i-len(shared))
	})
}

func (p *Purchase) appendBuyer(dst []byte, number int) []byte {
	return strconv.AppendInt(append(dst, p.buyerPrefix...), int64(number), 10)
}

type buyer struct {
	sale     *Purchase
	txn      txn.Txn
	set, get store.Op
	setDone  bool         // the next reply is that of the get
	setState store.Status // of the set
}

func (b *buyer) Request(dst []byte) ([]byte, int, error) {
	number := b.sale.started.Add(1) - 1
	add, put := &b.txn.Steps[0], &b.txn.Steps[2]
	add.Key = b.sale.appendBuyer(add.Key[:0], int(number))
	add.Value = strconv.AppendInt(append(add.Value[:0], "order-"...), number, 10)
	put.Value = add.Value

	b.set.Key = strconv.AppendInt(append(b.set.Key[:0], b.sale.txnPrefix...), number, 10)
	b.set.Value = b.txn.AppendJSON(b.set.Value[:0])
	b.get.Key = b.set.Key
	b.setDone = false
	dst, err := textCodec.AppendRequest(dst, &b.set)
	if err != nil {
		return nil, 0, err
	}
	dst, err = textCodec.AppendRequest(dst, &b.get)
	return dst, 1, err
}

// successPrefix starts the receipt of a success. The totals check the rest of it,
// so the load need not parse JSON for each purchase.
var successPrefix = []byte(`{"ok":true,`)

func (b *buyer) Reply(buf []byte, c *driver.Counts) (int, bool, error) {
	var r store.Result
	if !b.setDone {
		n, err := textCodec.ParseReply(buf, &b.set, &r)
		b.setDone = n > 0
		b.setState = r.Status
		return n, false, err
	}
	n, err := textCodec.ParseReply(buf, &b.get, &r)
	if n == 0 || err != nil {
		return n, false, err
	}
	if r.Status == store.OK && bytes.HasPrefix(r.Value, successPrefix) {
		b.sale.confirmed.Add(1)
		c.Ops++
		return n, true, nil
	}
	c.Refused++
	return n, true, b.checkRefusal(&r)
}

// checkRefusal accepts the ways in which a sound server can fail a purchase.
func (b *buyer) checkRefusal(r *store.Result) error {
	if r.Status == store.NotFound && b.setState == store.OK {
		return driver.Wrong("the transaction %s was stored, but has no receipt", b.set.Key)
	}
	if r.Status != store.OK {
		b.sale.unknown.Add(1)
		return nil
	}
	receipt, err := txn.ParseReceipt(r.Value)
	switch {
	case errors.Is(err, txn.ErrBusy):
		return nil
	case err != nil:
		return driver.Wrong("%.200q is no receipt: %w", r.Value, err)
	case receipt.Reason != txn.NoMemory:
		return Failure("a purchase", receipt)
	}
	return nil
}
