package placement

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/memcas/memcas/client/internal/conn"
	"github.com/memcas/memcas/protocol"
)

// List calls visit for each key that starts with prefix, until visit returns false.
// A cluster's pinned keys come once. It lists what it can before it reports the
// servers whose keys are missing.
func (r *Router) List(ctx context.Context, prefix string, visit func(entry protocol.DumpEntry, pinned bool, server string) bool) error {
	listed := make(map[string]bool) // clusters
	failures := make(map[*node]error)
	for _, n := range r.healthyFirst(slices.Clone(r.nodes)) {
		if r.isCovered(n, prefix, listed) {
			continue
		}
		gavePinned := false
		err := n.List(ctx, prefix, func(id *conn.Identity, entry protocol.DumpEntry) bool {
			pinned := id.Pins([]byte(entry.Key))
			if !strings.HasPrefix(entry.Key, prefix) || pinned && listed[id.Cluster] {
				return true
			}
			gavePinned = gavePinned || pinned
			return visit(entry, pinned, n.Address)
		})
		switch {
		case errors.Is(err, conn.ErrStopped):
			return nil
		case err != nil && (gavePinned || r.life.Ended(ctx) != nil): // another node would repeat those keys
			return fmt.Errorf("list keys of %q: %w", n.Address, err)
		case err != nil:
			failures[n] = fmt.Errorf("list keys of %q: %w", n.Address, err)
		case n.Identity().Cluster != "":
			listed[n.Identity().Cluster] = true
		}
	}
	var missing []error
	for _, n := range r.nodes {
		if failures[n] != nil && !r.isCovered(n, prefix, listed) {
			missing = append(missing, failures[n])
		}
	}
	return errors.Join(missing...)
}

// isCovered reports whether all of a node's keys with the prefix are pinned, and
// held by a cluster that has been listed.
func (r *Router) isCovered(n *node, prefix string, listed map[string]bool) bool {
	if id := n.Identity(); membershipKnown(id) {
		return id.Pins([]byte(prefix)) && listed[id.Cluster]
	}
	cluster, known := r.clusterOf(n, []byte(prefix))
	return known && listed[cluster] && r.knownAsPinned([]byte(prefix))
}
