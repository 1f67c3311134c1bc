package sim

import (
	"errors"
	"time"

	"github.com/memcas/memcas/internal/raftnode"
)

// A network loses, delays, repeats and reorders messages.
type network struct {
	world *world
	links map[route]*link

	delay time.Duration // the usual one
	loss  float64       // the chance that a message is lost
	late  float64       // that it takes up to a second, and is overtaken
	twice float64       // that it arrives a second time, late
}

type route struct{ from, to *host }

// A link is one direction between two hosts.
type link struct {
	cuts int // the partitions that it crosses

	// A narrow link carries bulk messages and snapshots one after another, at this
	// many bytes a second. Small messages have a connection of their own.
	bandwidth int
	carried   int

	bulkUntil, smallUntil time.Duration // when the last message of each kind arrives
}

func (n *network) link(from, to *host) *link {
	l := n.links[route{from, to}]
	if l == nil {
		l = new(link)
		n.links[route{from, to}] = l
	}
	return l
}

// transit returns how long a message takes, behind those that were sent before it.
func (n *network) transit(l *link, bulk bool, size int) time.Duration {
	w := n.world
	last, sending := &l.smallUntil, time.Duration(0)
	if bulk {
		last = &l.bulkUntil
	}
	if bulk && l.bandwidth > 0 {
		l.carried += size
		sending = time.Duration(size) * time.Second / time.Duration(l.bandwidth)
	}
	*last = max(*last, w.now+w.about(n.delay)) + sending
	return *last - w.now
}

func (n *network) send(from *host, m raftnode.Message) {
	w := n.world
	to := w.host(m.To)
	l := n.link(from, to)
	if l.cuts > 0 || to.node == nil || w.chance(n.loss) {
		if w.chance(0.1) {
			from.after(n.delay, func() { from.node.Unreachable(from.now(), to.id) })
		}
		return
	}
	// Encoding every message would take a third of the time.
	var data []byte
	if l.bandwidth > 0 || w.chance(0.05) {
		var err error
		data = m.Append(nil)
		m, err = raftnode.ParseMessage(data)
		w.must(err)
	}
	// A message can reach a later run of its receiver, as one that waits for a new connection does.
	arrive := func() { to.run(func() { to.node.Receive(to.now(), m) }) }
	delay := n.transit(l, m.Bulk(), len(data))
	if w.chance(n.late) {
		delay += w.between(0, time.Second)
	}
	w.after(delay, arrive)
	if w.chance(n.twice) {
		w.after(delay+w.between(0, time.Second), arrive)
	}
}

var errTransfer = errors.New("the connection broke")

// transfer sends a snapshot. The sender applies more entries before its state is read.
func (n *network) transfer(from *host, t *raftnode.Transfer) {
	w := n.world
	to := w.host(t.Message.To)
	l := n.link(from, to)
	from.opened(t.State)
	from.after(w.about(5*n.delay), func() {
		state := from.readOut(t.State)
		from.after(n.transit(l, true, len(state)), func() {
			if l.cuts > 0 || to.node == nil || w.chance(n.loss) {
				from.node.EndTransfer(from.now(), t, errTransfer)
				return
			}
			m, err := raftnode.ParseMessage(t.Message.Append(nil))
			w.must(err)
			to.run(func() { to.receiveSnapshot(m, state) })
			from.node.EndTransfer(from.now(), t, nil)
		})
	})
}

// cut breaks the links from each of one group to each of another, and returns what mends them.
func (n *network) cut(from, to []*host) (mend func()) {
	var links []*link
	for _, a := range from {
		for _, b := range to {
			l := n.link(a, b)
			l.cuts++
			links = append(links, l)
		}
	}
	return func() {
		for _, l := range links {
			l.cuts--
		}
	}
}

// partition separates a group from all other hosts, in both directions.
func (n *network) partition(group ...*host) (mend func()) {
	others := without(n.world.hosts, group...)
	mendOut, mendIn := n.cut(group, others), n.cut(others, group)
	return func() {
		mendOut()
		mendIn()
	}
}
