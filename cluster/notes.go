package cluster

import (
	"bytes"
	"encoding/json"
	"time"

	"github.com/memcas/memcas/internal/peers"
	"github.com/memcas/memcas/internal/raftnode"
	"github.com/memcas/memcas/internal/storage"
)

// promiseInterval is how often a node saves how far the other members are.
const promiseInterval = 2 * time.Second

// notes are this package's part of a folder's identity.
type notes struct {
	Prefixes []string `json:"prefixes,omitempty"` // routed as pinned, also while the data loads
	Refused  string   `json:"refused,omitempty"`  // why the folder must not be used again
	MovedTo  string   `json:"moved_to,omitempty"` // the last new address that the peers have confirmed

	Promises map[uint64]raftnode.Promise `json:"promises,omitempty"`

	BeforeRecovery formerIdentity `json:"before_recovery,omitzero"`
}

// A formerIdentity is who a node was before [Recover] gave it new IDs.
type formerIdentity struct {
	Node    uint64 `json:"node"`
	Cluster uint64 `json:"cluster"`
	Until   uint64 `json:"until"` // the index of the snapshot that completes the recovery
}

// logOwner returns the IDs under which the log after a snapshot was written. They differ
// from those in id only while a recovery is half done.
func logOwner(id storage.Identity, snapshotIndex uint64) (node, cluster uint64) {
	former := notesOf(id).BeforeRecovery
	if snapshotIndex < former.Until {
		return former.Node, former.Cluster
	}
	return id.Node, id.Cluster
}

func notesOf(id storage.Identity) notes {
	var n notes
	_ = json.Unmarshal(id.Extra, &n) // The identity has a checksum, so this fails only if there are no notes.
	return n
}

func withNotes(id storage.Identity, n notes) storage.Identity {
	id.Extra, _ = json.Marshal(n) // Strings and numbers cannot fail.
	return id
}

// updateNotes writes to the folder only if change has changed something.
func (g *group) updateNotes(change func(*notes)) error {
	g.identityMu.Lock()
	defer g.identityMu.Unlock()
	old := g.folder.Identity()
	n := notesOf(old)
	change(&n)
	id := withNotes(old, n)
	if bytes.Equal(id.Extra, old.Extra) {
		return nil
	}
	return g.folder.SetIdentity(id)
}

// savePromises keeps the evidence against old copies of the other members' folders.
// It runs until the node stops, and saves once more then.
func (g *group) savePromises(d *driver) {
	for running := true; running; {
		running = peers.Sleep(g.ctx, promiseInterval)
		var promises map[uint64]raftnode.Promise
		d.update(func(time.Duration) { promises = d.raft.Promises() })
		if len(promises) > 0 && g.folder.Err() == nil {
			_ = g.updateNotes(func(n *notes) { n.Promises = promises }) // The status shows a disk that fails.
		}
	}
}
