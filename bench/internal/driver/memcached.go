package driver

import (
	"context"

	"github.com/memcas/memcas/protocol"
	"github.com/memcas/memcas/store"
)

// A Session is a connection to a server that speaks one of memcached's protocols.
type Session struct {
	*Conn
	Codec protocol.Codec
}

// EachOp pipelines n operations. build fills in operation i. It finds op as an
// earlier call left it, so it can reuse the memory of the key.
func (s Session) EachOp(ctx context.Context, n int, build func(i int, op *store.Op), check func(i int, op *store.Op, r *store.Result) error) error {
	ops := make([]store.Op, min(n, Window))
	var r store.Result
	return s.Each(ctx, n, func(dst []byte, i int) ([]byte, error) {
		op := &ops[i%Window]
		build(i, op)
		return s.Codec.AppendRequest(dst, op)
	}, func(buf []byte, i int) (int, error) {
		op := &ops[i%Window]
		size, err := s.Codec.ParseReply(buf, op, &r)
		if size == 0 || err != nil {
			return size, err
		}
		return size, check(i, op, &r)
	})
}

// Do runs one operation. The result's value lasts until the next call.
func (s Session) Do(ctx context.Context, op store.Op) (result store.Result, err error) {
	err = s.EachOp(ctx, 1, func(_ int, o *store.Op) { *o = op }, func(_ int, _ *store.Op, r *store.Result) error {
		result = *r
		return nil
	})
	return result, err
}

// Stats returns the server's general statistics.
func (s Session) Stats(ctx context.Context) (map[string]string, error) {
	stats := make(map[string]string)
	s.Out = protocol.AppendStats(s.Out[:0], "")
	err := s.Exchange(ctx, func(buf []byte) (int, bool, error) {
		name, value, n, err := protocol.ParseStat(buf)
		if name != nil {
			stats[string(name)] = string(value)
		}
		return n, name == nil, err
	})
	return stats, err
}
