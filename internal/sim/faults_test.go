package sim

import (
	"time"

	"github.com/memcas/memcas/internal/raftnode"
)

// A fault begins at once, and ends by itself within the given time.
type fault func(w *world, lasting time.Duration)

// faults lists all kinds. Each seed uses some of them, so that no kind always hides another.
var faults = []fault{
	crashOne, crashAll, restartAtOnce, restartGently, pauseProcess,
	isolateOne, splitCluster, cutOneWay, disturbNetwork,
	stallDisk, failDisk, slowDisks, slowEntries,
	moveWallClock, handOver, addMember, removeMember,
}

// running returns the hosts that are up.
func (w *world) running() []*host {
	var up []*host
	for _, h := range w.hosts {
		if h.node != nil {
			up = append(up, h)
		}
	}
	return up
}

// victim picks the leader half of the time.
func (w *world) victim() *host {
	leader := w.leader()
	if leader != nil && w.chance(0.5) {
		return leader
	}
	return pick(w, w.hosts...)
}

func crashOne(w *world, lasting time.Duration) {
	h := w.victim()
	h.crash()
	w.after(lasting, h.start)
}

// restartAtOnce lets answers to the old process reach the new one.
func restartAtOnce(w *world, _ time.Duration) { crashOne(w, 0) }

func crashAll(w *world, lasting time.Duration) {
	for _, h := range w.hosts {
		h.crash()
		w.after(w.between(0, lasting), h.start)
	}
}

func restartGently(w *world, lasting time.Duration) {
	h := w.victim()
	h.stop(func() { w.after(lasting, h.start) })
}

func pauseProcess(w *world, lasting time.Duration) {
	h := w.victim()
	if h.node != nil {
		w.logf("%s pauses for %v", h.name, lasting)
		h.pausedUntil = max(h.pausedUntil, w.now+lasting)
	}
}

func isolateOne(w *world, lasting time.Duration) {
	h := w.victim()
	w.logf("%s is cut off for %v", h.name, lasting)
	w.after(lasting, w.network.partition(h))
}

func splitCluster(w *world, lasting time.Duration) {
	a, b := w.victim(), pick(w, w.hosts...)
	w.logf("%s and %s are cut off from the rest for %v", a.name, b.name, lasting)
	w.after(lasting, w.network.partition(a, b))
}

func cutOneWay(w *world, lasting time.Duration) {
	from, to := []*host{w.victim()}, pick(w, w.hosts, []*host{pick(w, w.hosts...)})
	if w.chance(0.5) {
		from, to = to, from
	}
	w.logf("%d hosts from %s on cannot reach %d from %s on for %v", len(from), from[0].name, len(to), to[0].name, lasting)
	w.after(lasting, w.network.cut(from, to))
}

func disturbNetwork(w *world, lasting time.Duration) {
	n := &w.network
	n.loss, n.late, n.twice = pick(w, 0, 0.05, 0.3), pick(w, 0, 0.05, 0.3), pick(w, 0, 0.2)
	w.logf("messages: %v lost, %v late, %v twice, for %v", n.loss, n.late, n.twice, lasting)
	w.after(lasting, func() { n.loss, n.late, n.twice = 0, 0, 0 })
}

func stallDisk(w *world, lasting time.Duration) {
	h := w.victim()
	w.logf("the disk of %s stalls for %v", h.name, lasting)
	h.stalledUntil = max(h.stalledUntil, w.now+lasting)
}

func failDisk(w *world, lasting time.Duration) {
	h := w.victim()
	w.logf("the disk of %s fails for %v", h.name, lasting)
	h.failingUntil = max(h.failingUntil, w.now+lasting)
}

func slowDisks(w *world, lasting time.Duration) {
	w.logf("all disks are slow for %v", lasting)
	for _, h := range w.hosts {
		h.syncTime = w.between(20*ms, 250*ms)
		w.after(lasting, func() { h.syncTime = w.syncTime })
	}
}

func slowEntries(w *world, lasting time.Duration) {
	w.logf("entries take long to apply for %v", lasting)
	for _, h := range w.hosts {
		h.longEntries, h.jobTime = pick(w, 0.1, 0.5), pick(w, ms, 50*ms, lasting/2)
		w.after(lasting, func() { h.longEntries = 0 })
	}
}

// moveWallClock is the one fault that is never mended.
func moveWallClock(w *world, _ time.Duration) {
	h := w.victim()
	h.wallOffset = w.between(-time.Hour, time.Hour)
	w.logf("the wall clock of %s is off by %v", h.name, h.wallOffset)
}

func handOver(w *world, _ time.Duration) {
	h := w.leader()
	if h != nil {
		w.logf("%s hands over", h.name)
		h.run(func() { h.node.HandOver(h.now()) })
	}
}

const maxHosts = 7

func addMember(w *world, _ time.Duration) {
	leader := w.leader()
	if leader == nil || len(w.hosts) == maxHosts {
		return
	}
	h := w.addHost()
	h.start()
	leader.change(raftnode.Change{ID: h.id, Addr: h.name}, func(error) {})
}

// removeMember removes a member. It then turns that host off for good, or leaves it
// running to disturb the others.
func removeMember(w *world, _ time.Duration) {
	leader := w.leader()
	if leader == nil {
		return
	}
	h := w.host(pick(w, w.members...).ID)
	leader.change(raftnode.Change{ID: h.id, Remove: true}, func(err error) {
		if err == nil && w.chance(0.5) {
			h.retired = true
			w.after(0, h.crash)
		}
	})
}

func (h *host) change(change raftnode.Change, done func(error)) {
	r := &raftnode.Request{Change: &change}
	r.Done = func() {
		h.world.logf("%s changed the members with %+v: %v", h.name, change, r.Err)
		done(r.Err)
	}
	h.run(func() { h.node.Submit(h.now(), r) })
}
