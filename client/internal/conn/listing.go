package conn

import (
	"context"
	"errors"
	"time"

	"github.com/memcas/memcas/client/internal/errs"
	"github.com/memcas/memcas/protocol"
)

// Stats returns the general statistics if group is "", or else that group.
func (s *Server) Stats(ctx context.Context, group string) (stats map[string]string, err error) {
	err = s.withOwnConn(ctx, func(cn *conn) (err error) {
		stats, err = cn.stats(group)
		return err
	})
	return stats, err
}

func (cn *conn) stats(group string) (map[string]string, error) {
	_, err := cn.Write(protocol.AppendStats(nil, group))
	stats := make(map[string]string)
	for more := true; more && err == nil; {
		err = cn.receive(func(buf []byte) (int, error) {
			name, value, n, err := protocol.ParseStat(buf)
			more = n == 0 || name != nil
			if name != nil {
				stats[string(name)] = string(value)
			}
			return n, err
		})
	}
	return stats, err
}

// ErrStopped is what List returns when visit has stopped it.
var ErrStopped = errors.New("stopped by the caller")

// List calls visit for each key that starts with prefix, until visit returns
// false. A server that cannot filter gives other keys too.
func (s *Server) List(ctx context.Context, prefix string, visit func(*Identity, protocol.DumpEntry) bool) error {
	return s.withOwnConn(ctx, func(cn *conn) error {
		request := protocol.AppendDump(nil)
		if cn.identity.Transactions && prefix != "" {
			request = protocol.AppendDumpPrefix(nil, prefix)
		}
		if _, err := cn.Write(request); err != nil {
			return err
		}
		for {
			var entry protocol.DumpEntry
			err := cn.receive(func(buf []byte) (n int, err error) {
				entry, n, err = protocol.ParseDump(buf)
				if n > 0 || err != nil {
					return n, err
				}
				// The time limit is for each read, and not for the whole listing.
				_ = cn.SetDeadline(time.Now().Add(s.config.Timeout)) // a failure shows in the read
				return 0, errs.OfContext(ctx)
			})
			if err != nil || entry.Key == "" {
				return err
			}
			if !visit(cn.identity, entry) {
				return ErrStopped
			}
			if err := errs.OfContext(ctx); err != nil {
				return err
			}
		}
	})
}

// withOwnConn calls use, which must only read from the server, with a connection of its
// own. That does not count toward MaxConns, since use may be slow and may call the client.
func (s *Server) withOwnConn(ctx context.Context, use func(*conn) error) error {
	if err := s.config.Life.Ended(ctx); err != nil {
		return err
	}
	cn, _, err := s.take(ctx)
	if err != nil {
		return err
	}
	_ = cn.SetDeadline(time.Now().Add(s.config.Timeout)) // a failure shows in Write
	stop := context.AfterFunc(ctx, func() { cn.abort(false, false) })
	err = use(cn)
	if stop() && err == nil {
		s.release(cn)
		return nil
	}
	s.discard(cn)
	if _, refused := errors.AsType[protocol.ReplyError](err); refused || err == nil || errors.Is(err, ErrStopped) {
		return s.errorOfRefusal(err, false)
	}
	failed := make([]Call, 1)
	s.failUnanswered(ctx, failed, false, err)
	return failed[0].Err
}
