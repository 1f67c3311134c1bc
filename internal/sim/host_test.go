package sim

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/memcas/memcas/internal/machine"
	"github.com/memcas/memcas/internal/raftnode"
)

var (
	wallClockStart = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	errDiskFailed  = errors.New("input/output error")
)

// A host is a computer that runs one node. It does for the node what package cluster does.
type host struct {
	world  *world
	id     uint64
	name   string
	folder folder

	retired bool // it is off for good

	clockRate  float64
	wallOffset time.Duration

	syncTime                                time.Duration
	longEntries                             float64       // the chance that the time is up at each step of an entry
	jobTime                                 time.Duration // how long the rest of that entry takes
	pausedUntil, stalledUntil, failingUntil time.Duration // the process, and the disk

	*process // nil while it is down
	node     *raftnode.Node
}

// A process is what a crash loses.
type process struct {
	startedAt time.Duration
	machine   *machine.Machine
	out       raftnode.Output
	tickAt    time.Duration // by its own clock; zero if no tick is scheduled
	checked   uint64        // the ledger has seen what it applied up to here

	syncs      int
	write      *raftnode.Write
	inJob      bool
	received   []byte // the state of the snapshot that the node has accepted
	snapshots  []*machine.Snapshot
	calls      []*call
	lastLogged string
}

func (w *world) addHost() *host {
	h := &host{
		world: w, id: w.rng.Uint64()>>8 + 1, name: fmt.Sprint("n", len(w.hosts)+1),
		clockRate: 1 + w.clockDrift*pick(w, -1.0, 0, 1), syncTime: w.syncTime,
	}
	w.hosts = append(w.hosts, h)
	return h
}

func without(hosts []*host, gone ...*host) []*host {
	return slices.DeleteFunc(slices.Clone(hosts), func(h *host) bool { return slices.Contains(gone, h) })
}

// now reads the monotonic clock, which starts again with each process.
func (h *host) now() time.Duration {
	return time.Second + time.Duration(float64(h.world.now-h.startedAt)*h.clockRate)
}

func (h *host) wallClock() time.Time { return wallClockStart.Add(h.world.now + h.wallOffset) }

func (h *host) status() raftnode.Status { return h.node.Status(h.now()) }

func (h *host) start() {
	if h.node != nil || h.retired {
		return
	}
	w := h.world
	w.logf("%s starts", h.name)
	m, err := machine.New(settings)
	w.must(err)
	h.process = &process{startedAt: w.now, machine: m, checked: h.folder.Snapshot.Index}
	if h.folder.state != nil {
		w.must(m.Load(bytes.NewReader(h.folder.state)))
	}
	cfg := raftnode.Config{
		ID: h.id, Machine: m, Nonce: w.rng.Uint64(), WallClock: h.wallClock, RetainBytes: w.retainBytes,
		StartJob: h.startJob, Clock: h.clockWhileApplying,
	}
	h.node, err = raftnode.New(cfg, h.folder.Stored, h.now())
	w.must(err)
	h.poll()
}

// crash ends the process. Of a write that was not synced, any first part may be on the disk.
func (h *host) crash() {
	if h.node == nil {
		return
	}
	h.world.logf("%s is down", h.name)
	h.checkNotHalted()
	if h.world.chance(0.5) {
		h.folder.Promises = h.node.Promises()
	}
	if h.write != nil {
		h.saveSome()
	}
	calls := h.calls
	h.free()
	for _, c := range calls {
		c.end()
	}
}

func (h *host) checkNotHalted() {
	s := h.status()
	if s.Halted && !errors.Is(s.Problem, raftnode.ErrClosed) {
		h.world.failf("%s has halted: %v", h.name, s.Problem)
	}
}

func (h *host) free() {
	if h.node == nil {
		return
	}
	h.node.Close()
	for _, s := range h.snapshots {
		s.Close()
	}
	h.world.must(h.machine.Close())
	h.process, h.node, h.pausedUntil = nil, nil, 0
}

// stop ends the process as SIGTERM does, and then calls stopped.
func (h *host) stop(stopped func()) {
	giveUpAt := h.world.now + time.Second
	var check func()
	check = func() {
		if !h.node.Drained() && h.world.now < giveUpAt {
			h.after(10*ms, check)
			return
		}
		h.node.Close()
		h.poll()
		h.crash()
		stopped()
	}
	h.run(func() {
		h.world.logf("%s drains", h.name)
		h.node.Drain(h.now())
		h.after(0, check)
	})
}

// run calls f as soon as the process can run, and then does what the node asks for.
func (h *host) run(f func()) {
	switch {
	case h.node == nil:
	case h.pausedUntil > h.world.now:
		h.after(h.pausedUntil-h.world.now, f)
	default:
		f()
		if h.node != nil {
			h.poll()
		}
	}
}

// after runs f later, unless the process has ended by then.
func (h *host) after(d time.Duration, f func()) {
	p := h.process
	h.world.after(d, func() {
		if h.process == p {
			h.run(f)
		}
	})
}

func (h *host) poll() {
	w := h.world
	for {
		h.node.Poll(&h.out)
		begun := h.node.Applied()
		if h.inJob {
			begun++
		}
		for ; h.checked < begun; h.checked++ {
			w.ledger.applied(h, h.folder.entry(h.checked+1))
		}
		for _, m := range h.out.Messages {
			w.network.send(h, m)
		}
		for _, t := range h.out.Transfers {
			w.network.transfer(h, t)
		}
		for _, r := range h.out.Done {
			r.Done()
		}
		if !h.out.WantWrite {
			break
		}
		h.beginWrite()
	}
	h.scheduleTick()
	if w.verbose {
		h.logStatus()
	}
}

func (h *host) logStatus() {
	s := h.status()
	line := fmt.Sprintf("%s: %v in term %d, problem: %v", h.name, s.Role, s.Term, s.Problem)
	if line != h.lastLogged {
		h.lastLogged = line
		h.world.logf("%s", line)
	}
}

func (h *host) scheduleTick() {
	at := h.out.NextTick
	if h.tickAt != 0 && h.tickAt <= at {
		return
	}
	h.tickAt = at
	wait := time.Duration(float64(max(at-h.now(), 0))/h.clockRate) + time.Microsecond
	h.after(wait, func() {
		if h.tickAt == at {
			h.tickAt = 0
			h.node.Tick(h.now())
		}
	})
}

func (h *host) beginWrite() {
	h.write = h.node.BeginWrite(h.now())
	if h.write != nil {
		h.world.ledger.written(h.write.Entries)
		h.syncs++
		h.after(h.world.between(h.syncTime, h.syncTime+h.syncTime/8), h.endWrite)
	}
}

func (h *host) endWrite() {
	w := h.world
	if h.stalledUntil > w.now {
		h.after(min(h.stalledUntil-w.now, 500*ms), h.endWrite)
		return
	}
	var err error
	if h.failingUntil > w.now {
		h.saveSome()
		err = errDiskFailed
	} else {
		h.folder.save(h.write, h.received, recordsOf(h.write))
	}
	meta := h.write.Snapshot
	if meta != nil && err == nil {
		w.logf("%s installs snapshot %d", h.name, meta.Index)
		w.must(h.machine.Load(bytes.NewReader(h.received)))
		h.received, h.checked = nil, meta.Index
		w.ledger.installs++
	}
	h.write = nil
	h.node.EndWrite(h.now(), err)
}

func (h *host) saveSome() {
	h.folder.save(h.write, h.received, h.world.rng.IntN(recordsOf(h.write)+1))
}

func (h *host) clockWhileApplying() time.Duration {
	if h.world.chance(h.longEntries) {
		return h.now() + time.Second
	}
	return h.now()
}

func (h *host) startJob(job *raftnode.Job) {
	h.world.logf("%s applies a long entry", h.name)
	h.inJob = true
	h.after(h.world.about(h.jobTime), func() {
		job.Run()
		h.inJob = false
		h.node.EndJob(h.now())
	})
}

func (h *host) receiveSnapshot(m raftnode.Message, state []byte) {
	if h.node.ReceiveSnapshot(h.now(), m) {
		h.received = state
	}
}

// takeSnapshot compacts the log. The node applies more entries before the state is read.
func (h *host) takeSnapshot() {
	s := h.node.Snapshot()
	if s == nil {
		return
	}
	h.opened(s.State)
	h.after(h.world.between(0, 200*ms), func() {
		h.world.logf("%s saves snapshot %d", h.name, s.Index)
		h.folder.compact(s.SnapshotMeta, h.readOut(s.State))
	})
}

func (h *host) opened(s *machine.Snapshot) { h.snapshots = append(h.snapshots, s) }

// readOut returns the bytes of a snapshot that was opened, and closes it.
func (h *host) readOut(s *machine.Snapshot) []byte {
	var state bytes.Buffer
	h.world.must(s.Write(&state))
	s.Close()
	h.snapshots = slices.DeleteFunc(h.snapshots, func(other *machine.Snapshot) bool { return other == s })
	return state.Bytes()
}
