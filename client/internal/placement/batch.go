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

// A share is the part of a batch that goes one way.
type share struct {
	first   *node
	pinned  bool
	indexes []int
}

// DoBatch is Do for calls on any keys. It asks all their servers at once.
func (r *Router) DoBatch(ctx context.Context, calls []conn.Call, req Request) {
	shares := r.split(ctx, calls)
	if len(shares) == 1 && len(shares[0].indexes) == len(calls) {
		r.doShare(ctx, calls, shares[0].pinned, req)
		return
	}
	var group sync.WaitGroup
	for _, s := range shares {
		group.Go(func() {
			subset := make([]conn.Call, len(s.indexes))
			for i, index := range s.indexes {
				subset[i] = calls[index]
			}
			r.doShare(ctx, subset, s.pinned, req)
			for i, index := range s.indexes {
				calls[index] = subset[i]
			}
		})
	}
	group.Wait()
}

func (r *Router) doShare(ctx context.Context, calls []conn.Call, pinned bool, req Request) {
	if !pinned {
		r.Do(ctx, calls, req)
		return
	}
	for chunk := range slices.Chunk(calls, pinnedChunk) {
		r.Do(ctx, chunk, req)
	}
}

// split sorts calls by the server to ask first. It fails those that have none.
func (r *Router) split(ctx context.Context, calls []conn.Call) []share {
	var shares []share
	failed := make(map[*node]error) // owners, so that one that is down costs one timeout
	for i := range calls {
		key := calls[i].Op.Key
		first, pinned := r.cacheOwner(key), false
		if first == nil {
			first, calls[i].Err = r.firstHolder(ctx, key, failed)
			if first == nil {
				continue
			}
			pinned = r.knownAsPinned(key)
		}
		at := slices.IndexFunc(shares, func(s share) bool { return s.first == first && s.pinned == pinned })
		if at < 0 {
			at = len(shares)
			shares = append(shares, share{first, pinned, make([]int, 0, len(calls)-i)})
		}
		shares[at].indexes = append(shares[at].indexes, i)
	}
	return shares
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
