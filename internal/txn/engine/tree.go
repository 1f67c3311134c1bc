package engine

import (
	"slices"
	"sort"
	"time"
)

// A message is an entry of a queue's tree. Its value is in a record.
type message struct {
	id         uint64
	due        time.Duration // when it may be taken; never once a draft has acknowledged it
	size       uint32
	deliveries uint32
}

// A messageTree is the index of a queue: a B+ tree of messages by id, in which each
// branch knows the earliest due time below it. So it finds the oldest message that
// is due in logarithmic time, however many become due at once.
//
// The zero value is an empty messageTree.
type messageTree struct {
	// In a leaf these are the messages. In a branch there is one for each child,
	// with an id that is not above any in that child, and the child's earliest due time.
	entries  []message
	children []*messageTree
}

const fanout = 32

func (n *messageTree) isLeaf() bool { return n.children == nil }

func (n *messageTree) earliest() time.Duration {
	due := never
	for i := range n.entries {
		due = min(due, n.entries[i].due)
	}
	return due
}

func (n *messageTree) summary() message { return message{id: n.entries[0].id, due: n.earliest()} }

// search returns the last entry whose id is not above id, or else the first.
func (n *messageTree) search(id uint64) int {
	return max(sort.Search(len(n.entries), func(i int) bool { return n.entries[i].id > id })-1, 0)
}

func (n *messageTree) find(id uint64) (message, bool) {
	for !n.isLeaf() {
		n = n.children[n.search(id)]
	}
	if len(n.entries) == 0 {
		return message{}, false
	}
	m := n.entries[n.search(id)]
	return m, m.id == id
}

// firstDue returns the message with the lowest id among those that are due.
func (n *messageTree) firstDue(now time.Duration) (message, bool) {
	for i := range n.entries {
		switch {
		case n.entries[i].due > now:
		case n.isLeaf():
			return n.entries[i], true
		default:
			return n.children[i].firstDue(now)
		}
	}
	return message{}, false
}

// add adds a message whose id is above all others.
func (n *messageTree) add(m message) {
	if right := n.addBelow(m); right != nil {
		left := *n
		*n = messageTree{[]message{left.summary(), right.summary()}, []*messageTree{&left, right}}
	}
}

// addBelow returns a new right neighbour of n, if n has no room.
func (n *messageTree) addBelow(m message) *messageTree {
	var child *messageTree
	if !n.isLeaf() {
		last := len(n.children) - 1
		child = n.children[last].addBelow(m)
		if child == nil {
			n.entries[last].due = min(n.entries[last].due, m.due)
			return nil
		}
	}
	var right *messageTree
	if len(n.entries) == fanout {
		right = &messageTree{entries: make([]message, 0, fanout)}
		n = right
	}
	n.entries = append(n.entries, m)
	if child != nil {
		n.children = append(n.children, child)
	}
	return right
}

// update replaces the present message with m's id.
func (n *messageTree) update(m message) {
	i := n.search(m.id)
	if n.isLeaf() {
		n.entries[i] = m
		return
	}
	n.children[i].update(m)
	n.entries[i].due = n.children[i].earliest()
}

// remove removes a present message.
func (n *messageTree) remove(id uint64) {
	n.removeBelow(id)
	for len(n.children) == 1 {
		*n = *n.children[0]
	}
}

func (n *messageTree) removeBelow(id uint64) {
	i := n.search(id)
	if n.isLeaf() {
		n.entries = slices.Delete(n.entries, i, i+1)
		return
	}
	child := n.children[i]
	child.removeBelow(id)
	if len(child.entries) == 0 {
		n.removeChild(i)
		return
	}
	n.entries[i].due = child.earliest()
	n.mergeIfSparse(i)
	n.mergeIfSparse(i - 1)
}

func (n *messageTree) removeChild(i int) {
	n.entries = slices.Delete(n.entries, i, i+1)
	n.children = slices.Delete(n.children, i, i+1)
}

// mergeIfSparse joins child i and the next one if they are small, so that a few
// messages that stay do not each keep a node.
func (n *messageTree) mergeIfSparse(i int) {
	if i < 0 || i+1 >= len(n.children) {
		return
	}
	left, right := n.children[i], n.children[i+1]
	if len(left.entries)+len(right.entries) > fanout*3/4 {
		return
	}
	left.entries = append(left.entries, right.entries...)
	left.children = append(left.children, right.children...)
	n.entries[i].due = min(n.entries[i].due, n.entries[i+1].due)
	n.removeChild(i + 1)
}
