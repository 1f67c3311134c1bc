package cluster

import (
	"slices"
	"sync"

	"github.com/memcas/memcas/internal/prefix"
	"github.com/memcas/memcas/internal/raftnode"
)

// A lock would have two holders if one node served its key as pinned and another
// as a cache key. Three rules prevent that, whatever flags the nodes have:
//
//   - A node routes as pinned every prefix that it hears of, and saves the list in
//     its folder's identity, where a restart finds it before the data.
//   - The cluster serves a new prefix only when every member has been started with
//     it, and so has saved it. Until then every node refuses those keys.
//   - A node forgets a prefix only when no member has it, and neither has the cluster.

// prefixRoutes holds the prefixes that a node routes as pinned.
type prefixRoutes struct {
	mu       sync.Mutex // also held while the watchers are called
	prefixes prefix.Set
	known    bool // They include all of the cluster's.
	watchers []*func([]string, bool)
}

func (r *prefixRoutes) watch(f func([]string, bool)) (cancel func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.watchers = append(r.watchers, &f)
	f(r.prefixes, r.known)
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.watchers = slices.DeleteFunc(r.watchers, func(other *func([]string, bool)) bool { return other == &f })
	}
}

func (r *prefixRoutes) get() (prefixes prefix.Set, known bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.prefixes, r.known
}

// toSave returns nothing while the list is incomplete, since a saved list counts as complete.
func (r *prefixRoutes) toSave() []string {
	prefixes, known := r.get()
	if !known {
		return nil
	}
	return prefixes
}

// add adds prefixes. If complete is set, they include all of the cluster's.
func (r *prefixRoutes) add(prefixes []string, complete bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.change(prefix.Union(r.prefixes, prefixes), r.known || complete)
}

func (r *prefixRoutes) replace(prefixes prefix.Set) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.change(prefixes, true)
}

func (r *prefixRoutes) change(prefixes prefix.Set, known bool) {
	if slices.Equal(prefixes, r.prefixes) && known == r.known {
		return
	}
	r.prefixes, r.known = prefixes, known
	for _, f := range r.watchers {
		(*f)(prefixes, known)
	}
}

// savePrefixes writes the routed prefixes to the folder, if they have changed.
func (g *group) savePrefixes() error {
	routed := g.node.prefixes.toSave()
	if routed == nil || slices.Equal(routed, notesOf(g.folder.Identity()).Prefixes) {
		return nil // without waiting for a write that hangs
	}
	return g.updateNotes(func(n *notes) { n.Prefixes = routed })
}

// learnPrefixes adds the prefixes that the peers were started with. A node that
// does not know its cluster's yet takes all that they route.
func (g *group) learnPrefixes(s survey) {
	routes := &g.node.prefixes
	_, known := routes.get()
	cluster := g.status().Cluster
	allEmpty := cluster == ""
	for _, p := range s {
		r := p.Report
		allEmpty = allEmpty && r != nil && r.Standing == empty
		switch {
		case r == nil || r.Standing == refused:
		case cluster == "":
			routes.add(r.Prefixes, r.PrefixesKnown)
		case r.Cluster != cluster:
		case !known:
			routes.add(r.Prefixes, r.PrefixesKnown)
		default:
			routes.add(r.Settings.PinPrefixes, false)
		}
	}
	routes.add(g.machine.Settings().PinPrefixes, allEmpty)
	if cluster != "" {
		_ = g.savePrefixes() // The status shows a disk that fails, and the next survey tries again.
	}
}

// dropUnusedPrefixes forgets the prefixes that nobody has any more.
//
// The order matters. First every member reports that it lacks the prefix, so none
// can propose it from then on. Then this node catches up, and so sees any earlier
// proposal that has been committed.
func (g *group) dropUnusedPrefixes(d *driver, members raftnode.Members, s survey) {
	var ofMembers []string
	for _, m := range members {
		if m.ID == g.id() {
			continue
		}
		r := s.reportOf(m.ID)
		if r == nil || r.Standing != active {
			return
		}
		ofMembers = append(ofMembers, r.Settings.PinPrefixes...)
	}
	routed, known := g.node.prefixes.get()
	if known && slices.Equal(routed, g.neededPrefixes(ofMembers)) {
		return
	}
	if d.run(new(raftnode.Request)) == nil {
		g.narrowPrefixes(ofMembers)
	}
}

func (g *group) neededPrefixes(ofMembers []string) prefix.Set {
	return prefix.Union(g.cfg.PinPrefixes, ofMembers, g.machine.Settings().PinPrefixes)
}

// narrowPrefixes keeps only the prefixes that are needed. Call it just after catching up.
func (g *group) narrowPrefixes(ofMembers []string) {
	g.node.prefixes.replace(g.neededPrefixes(ofMembers))
	_ = g.savePrefixes() // The longer list that stays in the folder does no harm.
}
