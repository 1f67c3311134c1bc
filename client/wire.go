package client

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/memcas/memcas/protocol"
	"github.com/memcas/memcas/store"
)

// This file has the commands of one connection: classic ones through gomemcache,
// and the rest through package protocol.

var metaCodec = protocol.Codec{Syntax: protocol.MetaSyntax}

// getMany reads keys. An absent one is not in the result.
func (cn *conn) getMany(keys []string) (map[string]*memcache.Item, error) {
	items, err := cn.lend().GetMulti(keys)
	return items, cn.explain(err, store.Get, keys[0])
}

func (cn *conn) get(key string) (Item, error) {
	if !isClassicKey(key) {
		r, err := cn.meta(&store.Op{Kind: store.Get, Key: []byte(key)}, 0)
		if err != nil {
			return Item{Key: key}, err
		}
		return fromMeta(key, &r), nil
	}
	item, err := cn.lend().Get(key)
	if err != nil {
		return Item{Key: key}, cn.explain(err, store.Get, key)
	}
	return fromClassic(item)
}

func fromClassic(item *memcache.Item) (Item, error) {
	if item.CasID == 0 {
		return Item{Key: item.Key}, fmt.Errorf("%w: the server gives no tokens; was it started with -C?", errors.ErrUnsupported)
	}
	return Item{Key: item.Key, Value: item.Value, Flags: item.Flags, Token: item.CasID}, nil
}

// classicStore is a set, add or cas.
func (cn *conn) classicStore(op *store.Op) error {
	expiry := protocol.Expiry(op.TTL, func() time.Time { return time.Now().Add(cn.skew) })
	if expiry > math.MaxInt32 {
		return invalid("TTL %v ends after January 2038, which memcached cannot store", op.TTL)
	}
	mc := cn.lend()
	send := mc.Set
	if op.Kind == store.Add {
		send = mc.Add
	} else if op.Mode&store.IfToken != 0 {
		send = mc.CompareAndSwap
	}
	item := &memcache.Item{Key: string(op.Key), Value: op.Value, Flags: op.Flags, Expiration: int32(expiry), CasID: op.Token}
	return cn.explain(send(item), op.Kind, item.Key)
}

func (cn *conn) classicCount(kind store.Kind, key string, delta uint64) (uint64, error) {
	mc := cn.lend()
	send := mc.Increment
	if kind == store.Decr {
		send = mc.Decrement
	}
	n, err := send(key, delta)
	return n, cn.explain(err, kind, key)
}

func (cn *conn) delete(key string) error {
	if !isClassicKey(key) {
		_, err := cn.meta(&store.Op{Kind: store.Delete, Key: []byte(key)}, 0)
		return err
	}
	return cn.explain(cn.lend().Delete(key), store.Delete, key)
}

// explain reads the reply that gomemcache has only called unexpected.
func (cn *conn) explain(err error, kind store.Kind, key string) error {
	if err == nil || lostRace(err) || cn.fault != nil {
		return err
	}
	cn.broken = true // gomemcache may have left some of the reply unread
	var r store.Result
	n, refusal := protocol.Codec{}.ParseReply(cn.in, &store.Op{Kind: kind, Key: []byte(key)}, &r)
	if n == 0 || refusal == nil && r.Status == store.OK {
		cn.fault = err
		return err
	}
	return cn.verdict(&r, refusal)
}

// meta sends op as a meta command, which waits if wait is above zero. The
// result's value lasts until the next command.
func (cn *conn) meta(op *store.Op, wait time.Duration) (r store.Result, err error) {
	if wait > 0 {
		cn.out, err = protocol.AppendWait(cn.out[:0], op, wait)
	} else {
		cn.out, err = metaCodec.AppendRequest(cn.out[:0], op)
	}
	if err == nil {
		_, err = cn.Write(cn.out)
	}
	if err == nil {
		err = cn.receive(func(buf []byte) (int, error) { return metaCodec.ParseReply(buf, op, &r) })
	}
	return r, cn.verdict(&r, err)
}

var statusErrors = map[store.Status]error{
	store.NotFound:   ErrCacheMiss,
	store.NotStored:  ErrNotStored,
	store.Conflict:   ErrCASConflict,
	store.NotNumber:  ErrNotNumber,
	store.OutOfRange: ErrOutOfRange,
	store.TooLarge:   ErrTooLarge,
	store.NoMemory:   ErrNoMemory,
}

// verdict turns a parsed reply into this package's errors.
func (cn *conn) verdict(r *store.Result, err error) error {
	switch {
	case err != nil:
		return cn.refusal(err)
	case r.Status == store.OK:
		return nil
	case r.Status == store.Unavailable:
		return fmt.Errorf("%w: %s: %q", ErrUnavailable, cn.address, r.Value)
	case r.Status == store.Unknown:
		return fmt.Errorf("%w: %s: %q", ErrOutcomeUnknown, cn.address, r.Value)
	}
	return statusErrors[r.Status]
}

// refusal deals with an error line that no status stands for.
func (cn *conn) refusal(err error) error {
	var line protocol.ReplyError
	switch {
	case !errors.As(err, &line) || line == protocol.ErrTooManyWaiters:
		return err
	case strings.Contains(string(line), "authenticat"):
		err = fmt.Errorf("%w: %w", ErrLogin, err)
	case strings.HasPrefix(string(line), "SERVER_ERROR"):
		cn.fault = err // a proxy says this when it has lost the reply
	}
	cn.broken = true
	return err
}

func (cn *conn) stats(group string) (map[string]string, error) {
	_, err := cn.Write(protocol.AppendStats(nil, group))
	stats := make(map[string]string)
	for more := true; more && err == nil; {
		err = cn.receive(func(buf []byte) (int, error) {
			name, value, n, err := protocol.ParseStat(buf)
			if more = n == 0 || name != nil; name != nil {
				stats[string(name)] = string(value)
			}
			return n, err
		})
	}
	return stats, cn.refusal(err)
}

func fromMeta(key string, r *store.Result) Item {
	return Item{Key: key, Value: bytes.Clone(r.Value), Flags: r.Flags, Token: r.Token}
}
