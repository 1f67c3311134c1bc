package placement

import (
	"context"
	"slices"
	"sync"

	"github.com/memcas/memcas/client/internal/conn"
)

// pinnedChunk is how many pinned calls of a batch are under way at once. Each
// write among them needs a session, which takes memory on the server.
const pinnedChunk = 256

// A part is the calls of a batch that go to the same server in the same way.
type part struct {
	first   *node
	pinned  bool
	indexes []int
}

// DoBatch is Do for calls on any keys. It asks all their servers at once.
func (r *Router) DoBatch(ctx context.Context, calls []conn.Call, req Request) {
	parts := r.split(ctx, calls)
	if len(parts) == 1 && len(parts[0].indexes) == len(calls) {
		r.doPart(ctx, calls, parts[0].pinned, req)
		return
	}
	var group sync.WaitGroup
	for _, p := range parts {
		group.Go(func() {
			subset := make([]conn.Call, len(p.indexes))
			for i, index := range p.indexes {
				subset[i] = calls[index]
			}
			r.doPart(ctx, subset, p.pinned, req)
			for i, index := range p.indexes {
				calls[index] = subset[i]
			}
		})
	}
	group.Wait()
}

func (r *Router) doPart(ctx context.Context, calls []conn.Call, pinned bool, req Request) {
	if !pinned {
		r.Do(ctx, calls, req)
		return
	}
	for len(calls) > 0 {
		n := chunkLen(calls)
		r.Do(ctx, calls[:n], req)
		calls = calls[n:]
	}
}

// chunkLen returns how many of the first pinned calls may be under way at once. A
// write that is repeated can take effect after the writes that follow it. So a
// chunk ends before a second write to the same key.
func chunkLen(calls []conn.Call) int {
	calls = calls[:min(len(calls), pinnedChunk)]
	written := make(map[string]bool)
	for i := range calls {
		if !calls[i].IsWrite() {
			continue
		}
		key := string(calls[i].Op.Key)
		if written[key] {
			return i
		}
		written[key] = true
	}
	return len(calls)
}

// split sorts calls by the server to ask first. It fails those that have none.
func (r *Router) split(ctx context.Context, calls []conn.Call) []part {
	var parts []part
	failed := make(map[*node]error)  // owners, so that one that is down costs one timeout
	chosen := make(map[string]*node) // by key, so that its calls stay together if a node's health changes
	for i := range calls {
		key := calls[i].Op.Key
		first, pinned := r.cacheOwner(key), false
		if first == nil {
			first = chosen[string(key)]
			if first == nil {
				first, calls[i].Err = r.firstHolder(ctx, key, failed)
			}
			if first == nil {
				continue
			}
			chosen[string(key)] = first
			pinned = r.knownAsPinned(key)
		}
		at := slices.IndexFunc(parts, func(p part) bool { return p.first == first && p.pinned == pinned })
		if at < 0 {
			at = len(parts)
			parts = append(parts, part{first, pinned, make([]int, 0, len(calls)-i)})
		}
		parts[at].indexes = append(parts[at].indexes, i)
	}
	return parts
}

func (r *Router) firstHolder(ctx context.Context, key []byte, failed map[*node]error) (*node, error) {
	owner := r.owner(key)
	if cluster, _ := r.clusterOf(owner, key); failed[owner] != nil && cluster == "" {
		return nil, failed[owner]
	}
	nodes, cluster, err := r.holders(ctx, key)
	if err == nil && cluster == "" {
		_, err = nodes[0].Identify(ctx)
	}
	if err != nil {
		failed[owner] = err
		return nil, err
	}
	return nodes[0], nil
}
