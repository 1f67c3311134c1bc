package main

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/memcas/memcas/bench/internal/driver"
	"github.com/memcas/memcas/protocol"
	"github.com/memcas/memcas/store"
)

// memcas runs on default settings, and speaks the text protocol.
type memcas struct {
	program string
	flags   []string
}

func (m memcas) withBudget(mib int) memcas {
	m.flags = slices.Concat([]string{"--pin-memory", strconv.Itoa(mib)}, m.flags)
	return m
}

func (m memcas) command(g *group, i int) []string {
	line := []string{m.program, "-l", g.addrs[i], "--data-dir", g.dataDir(i)}
	if len(g.peers) > 1 {
		line = append(line, "--peer-addr", g.peers[i], "--peers", strings.Join(g.peers, ","))
	}
	return append(line, m.flags...)
}

func (memcas) open(*driver.Conn) error { return nil }

func (memcas) version(ctx context.Context, conn *driver.Conn) (string, error) {
	stats, err := driver.Session{Conn: conn}.Stats(ctx)
	return stats["memcas_version"], err
}

func (memcas) keyValue() keyValueProtocol { return &textProtocol{set: store.Op{Kind: store.Set}} }

var textCodec = protocol.Codec{NoTokens: true}

type textProtocol struct {
	set, get store.Op
	result   store.Result
}

func (p *textProtocol) appendSet(dst, key, value []byte) ([]byte, error) {
	p.set.Key, p.set.Value = key, value
	return textCodec.AppendRequest(dst, &p.set)
}

func (p *textProtocol) parseSet(buf []byte) (int, error) {
	return parseOK(textCodec, buf, &p.set, &p.result)
}

func (p *textProtocol) appendGet(dst, key []byte) ([]byte, error) {
	p.get.Key = key
	return textCodec.AppendRequest(dst, &p.get)
}

// parseGet leaves it to the caller to tell keys apart by their values, because
// p.get has only the last key of a pipeline.
func (p *textProtocol) parseGet(buf []byte) ([]byte, int, error) {
	_, hitLen, err := textCodec.ParseHit(buf, &p.result)
	if hitLen == 0 || err != nil {
		return nil, 0, err
	}
	if p.result.Status != store.OK {
		return nil, 0, unexpectedReply(buf[:hitLen])
	}
	const end = "END\r\n"
	switch {
	case hitLen == len(end):
		return nil, hitLen, nil
	case len(buf) < hitLen+len(end):
		return nil, 0, nil
	case string(buf[hitLen:hitLen+len(end)]) != end:
		return nil, 0, unexpectedReply(buf)
	}
	return p.result.Value, hitLen + len(end), nil
}

// parseOK parses the reply to op, which must have succeeded.
func parseOK(codec protocol.Codec, buf []byte, op *store.Op, r *store.Result) (int, error) {
	n, err := codec.ParseReply(buf, op, r)
	if n > 0 && err == nil && r.Status != store.OK {
		return n, unexpectedReply(buf[:n])
	}
	return n, err
}

func unexpectedReply(reply []byte) error { return fmt.Errorf("unexpected reply %.200q", reply) }

var counterKey = []byte("pin:counter")

// memcasCounter is the workload in which all clients send incr for one key. It is
// its own script.
type memcasCounter struct{ confirmed int64 }

var incrCounter = store.Op{Kind: store.Incr, Key: counterKey, Delta: 1}

func (*memcasCounter) Prepare(ctx context.Context, conn *driver.Conn) error {
	return setKey(ctx, conn, memcas{}.keyValue(), counterKey, []byte("0"))
}

func (m *memcasCounter) Script(int) driver.Script { return m }

func (m *memcasCounter) Request(dst []byte) ([]byte, int, error) {
	dst, err := textCodec.AppendRequest(dst, &incrCounter)
	return dst, 1, err
}

func (m *memcasCounter) Reply(buf []byte, c *driver.Counts) (int, bool, error) {
	n, err := parseOK(textCodec, buf, &incrCounter, new(store.Result))
	if n > 0 {
		m.confirmed++
	}
	return counted(c, n, err)
}

func (m *memcasCounter) Verify(ctx context.Context, conn *driver.Conn) error {
	return checkCounter(ctx, conn, memcas{}.keyValue(), m.confirmed)
}
