package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"

	"github.com/memcas/memcas/bench/internal/driver"
)

const keyLen, valueLen = 20, 32

// A keyValueProtocol writes and reads single keys. Its parse methods return the
// length of the reply, or zero if buf does not hold all of it yet.
type keyValueProtocol interface {
	appendSet(dst, key, value []byte) ([]byte, error)
	parseSet(buf []byte) (n int, err error)
	appendGet(dst, key []byte) ([]byte, error)
	parseGet(buf []byte) (value []byte, n int, err error) // A miss gives no value.
}

// keyValues is a set of keys. A value holds its key's number and a version, so any
// lost or misplaced write shows.
type keyValues struct {
	protocol keyValueProtocol
	keys     [][]byte
	versions []uint64 // of the last write that was sent
	value    [valueLen]byte
}

func newKeyValues(protocol keyValueProtocol, prefix string, n int) *keyValues {
	kv := &keyValues{protocol: protocol, versions: make([]uint64, n)}
	for i := range n {
		kv.keys = append(kv.keys, fmt.Appendf(nil, "%s%0*d", prefix, keyLen-len(prefix), i))
	}
	return kv
}

// expected returns what key i must hold. The result lasts until the next call.
func (kv *keyValues) expected(i int) []byte {
	binary.LittleEndian.PutUint64(kv.value[:], uint64(i))
	binary.LittleEndian.PutUint64(kv.value[8:], kv.versions[i])
	return kv.value[:]
}

func (kv *keyValues) appendSet(dst []byte, i int) ([]byte, error) {
	kv.versions[i]++
	return kv.protocol.appendSet(dst, kv.keys[i], kv.expected(i))
}

func (kv *keyValues) appendGet(dst []byte, i int) ([]byte, error) {
	return kv.protocol.appendGet(dst, kv.keys[i])
}

func (kv *keyValues) checkGet(buf []byte, i int) (int, error) {
	value, n, err := kv.protocol.parseGet(buf)
	if n > 0 && err == nil && !bytes.Equal(value, kv.expected(i)) {
		return n, driver.Wrong("key %s holds %x, not its last confirmed value %x", kv.keys[i], value, kv.expected(i))
	}
	return n, err
}

func (kv *keyValues) Prepare(ctx context.Context, conn *driver.Conn) error {
	return conn.Each(ctx, len(kv.keys), kv.appendSet, func(buf []byte, _ int) (int, error) { return kv.protocol.parseSet(buf) })
}

func (kv *keyValues) Verify(ctx context.Context, conn *driver.Conn) error {
	return conn.Each(ctx, len(kv.keys), kv.appendGet, kv.checkGet)
}

// writers is the workload of writes. Each key has one writer, so its last value is known.
type writers struct {
	*keyValues
	clients int
}

func (w writers) Script(client int) driver.Script { return &writer{w, client} }

type writer struct {
	writers
	client int
}

func (w *writer) Request(dst []byte) ([]byte, int, error) {
	dst, err := w.appendSet(dst, w.client+w.clients*rand.IntN(len(w.keys)/w.clients))
	return dst, 1, err
}

func (w *writer) Reply(buf []byte, c *driver.Counts) (int, bool, error) {
	n, err := w.protocol.parseSet(buf)
	return counted(c, n, err)
}

// readers is the workload of reads.
type readers struct{ *keyValues }

func (r readers) Script(int) driver.Script { return &reader{keyValues: r.keyValues} }

type reader struct {
	*keyValues
	key int
}

func (r *reader) Request(dst []byte) ([]byte, int, error) {
	r.key = rand.IntN(len(r.keys))
	dst, err := r.appendGet(dst, r.key)
	return dst, 1, err
}

func (r *reader) Reply(buf []byte, c *driver.Counts) (int, bool, error) {
	n, err := r.checkGet(buf, r.key)
	return counted(c, n, err)
}

// mixed is the workload in which each client reads a cache key and writes a pinned key, in turn.
type mixed struct {
	cached readers
	pinned writers
}

func (m mixed) Prepare(ctx context.Context, conn *driver.Conn) error {
	return errors.Join(m.cached.Prepare(ctx, conn), m.pinned.Prepare(ctx, conn))
}

func (m mixed) Script(client int) driver.Script {
	return &alternating{current: m.cached.Script(client), next: m.pinned.Script(client)}
}

func (m mixed) Verify(ctx context.Context, conn *driver.Conn) error {
	return m.pinned.Verify(ctx, conn)
}

// alternating sends one request of each of two scripts, in turn.
type alternating struct{ current, next driver.Script }

func (a *alternating) Request(dst []byte) ([]byte, int, error) {
	a.current, a.next = a.next, a.current
	return a.current.Request(dst)
}

func (a *alternating) Reply(buf []byte, c *driver.Counts) (int, bool, error) {
	return a.current.Reply(buf, c)
}

// counted gives the results for a [driver.Script.Reply] whose reply has one part.
// It counts a complete reply as one operation.
func counted(c *driver.Counts, n int, err error) (int, bool, error) {
	if n > 0 {
		c.Ops++
	}
	return n, true, err
}

func setKey(ctx context.Context, conn *driver.Conn, p keyValueProtocol, key, value []byte) error {
	return conn.Each(ctx, 1,
		func(dst []byte, _ int) ([]byte, error) { return p.appendSet(dst, key, value) },
		func(buf []byte, _ int) (int, error) { return p.parseSet(buf) })
}

// getNumber reads a key that holds a decimal number.
func getNumber(ctx context.Context, conn *driver.Conn, p keyValueProtocol, key []byte) (int64, error) {
	var text string
	err := conn.Each(ctx, 1, func(dst []byte, _ int) ([]byte, error) {
		return p.appendGet(dst, key)
	}, func(buf []byte, _ int) (int, error) {
		value, n, err := p.parseGet(buf)
		text = string(value)
		return n, err
	})
	if err != nil {
		return 0, err
	}
	return strconv.ParseInt(text, 10, 64)
}

func checkCounter(ctx context.Context, conn *driver.Conn, p keyValueProtocol, confirmed int64) error {
	found, err := getNumber(ctx, conn, p, counterKey)
	if err != nil {
		return err
	}
	return driver.CheckCount(found, confirmed, 0)
}
