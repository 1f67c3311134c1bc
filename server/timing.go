package server

import (
	"slices"
	"time"

	"github.com/memcas/memcas/internal/monitor"
	"github.com/memcas/memcas/internal/txn"
	"github.com/memcas/memcas/protocol"
	"github.com/memcas/memcas/store"
)

// slowBytes is the size of a batch from which that size counts as a cause of slowness.
const slowBytes = 256 << 10

// timing follows a connection's current batch from its arrival to its replies.
// It takes one reading of the clock for each batch. The start is the reading that
// the driver has made for the idle timeout.
type timing struct {
	began time.Duration // zero between batches
	input int           // the bytes of its requests

	// What has held the batch up. The goroutine that completes a pending batch
	// writes only waited.
	waited, pending, neededRoom, slowClient bool
}

// beginBatch notes that n bytes of requests have been decoded. A request that had
// to wait is decoded again, and keeps its start.
func (c *conn) beginBatch(n int) {
	if c.timing.began == 0 {
		c.timing.began = time.Duration(c.active.Load())
	}
	c.timing.input = n
	if c.upload != nil {
		c.timing.input += c.upload.size
	}
}

// endBatch enters a batch that has all its results into the statistics.
func (c *conn) endBatch(w *worker) {
	if len(w.Batch.Ops) > 0 {
		c.recordBatch(w)
	}
	c.timing = timing{}
}

func (c *conn) recordBatch(w *worker) {
	s, b := c.srv, &w.Batch
	now := s.now()
	took := now - c.timing.began
	if w.requestTimes == nil {
		w.requestTimes = s.activity.requestTimes.Stripe()
	}
	if c.timing.waited {
		s.activity.waitTimes.Stripe().Add(took, 1)
	} else {
		w.requestTimes.Add(took, len(b.Ops))
	}
	if took >= s.cfg.SlowTime {
		c.logSlowBatch(b, now, took)
	}
	if s.cfg.DisableDump {
		return
	}
	s.activity.keys.Record(now, b, c.timing.input+w.valueBytes())
	if s.activity.detail.Load() {
		s.activity.prefixes.Record(b)
	}
}

var kindNames = [...]string{
	store.Get: "get", store.Set: "set", store.Add: "add", store.Replace: "replace", store.Append: "append",
	store.Prepend: "prepend", store.Delete: "delete", store.Incr: "incr", store.Decr: "decr",
}

func (c *conn) logSlowBatch(b *store.Batch, now, took time.Duration) {
	slow := monitor.SlowRequest{End: now, Took: took, Client: c.remote, Requests: len(b.Ops)}
	largest, largestSize := 0, 0
	for i := range b.Ops {
		size := monitor.Size(&b.Ops[i], &b.Results[i])
		slow.Bytes += size
		if size > largestSize {
			largest, largestSize = i, size
		}
	}
	var culprit int
	slow.Cause, culprit = c.slowCause(b, slow.Bytes, largest)
	op := &b.Ops[culprit]
	slow.Command, slow.Key = kindNames[op.Kind], string(op.Key)
	if txn.IsKey(op.Key) {
		slow.Key = "" // the ID means nothing to a reader, and belongs to one user
	}
	if steps := monitor.Steps(op); len(steps) > 0 {
		slow.Command, slow.Key = "txn", string(steps[0].Key)
	}
	c.srv.logSlow(slow)
}

// slowCause returns the most likely reason why a batch was slow, and the operation
// that has the most to do with it.
func (c *conn) slowCause(b *store.Batch, bytes, largest int) (cause monitor.Cause, culprit int) {
	pinned := func(op store.Op) bool { return c.srv.store.IsPinned(op.Key) }
	write := slices.IndexFunc(b.Ops, func(op store.Op) bool { return !op.IsRead() && pinned(op) })
	switch t := &c.timing; {
	case t.waited:
		return monitor.Wait, 0
	case t.neededRoom:
		return monitor.Buffers, largest
	case t.slowClient:
		return monitor.SlowClient, largest
	case write >= 0:
		return monitor.Commit, write
	case t.pending:
		return monitor.Quorum, max(slices.IndexFunc(b.Ops, pinned), 0)
	case bytes >= slowBytes:
		return monitor.LargeValue, largest
	}
	return monitor.Busy, largest
}

// slowCommands names the commands without a key that can take long.
var slowCommands = map[protocol.Command]string{
	protocol.Flush: "flush_all", protocol.Stats: "stats", protocol.MemLimit: "cache_memlimit",
	protocol.PinMemLimit: "pin_memlimit", protocol.RefreshCerts: "refresh_certs",
}

// endCommand logs a command without a key if it was slow.
func (c *conn) endCommand(command protocol.Command, began time.Duration) {
	now, name := c.srv.now(), slowCommands[command]
	if name != "" && now-began >= c.srv.cfg.SlowTime {
		c.srv.logSlow(monitor.SlowRequest{End: now, Took: now - began, Cause: monitor.Command, Client: c.remote, Command: name, Requests: 1})
	}
}

func (s *Server) logSlow(slow monitor.SlowRequest) {
	if slow.Cause != monitor.Wait {
		s.counts.slowRequests.Add(uint64(slow.Requests))
	}
	s.activity.slow.Add(slow)
}

// A Histogram counts times, in the form that Prometheus takes.
type Histogram struct {
	Name, Help string
	Count      uint64
	Sum        float64            // in seconds
	Buckets    map[float64]uint64 // for each bound in seconds, how many took no longer
}

// Histograms returns the times of requests and of waits since the server was made.
func (s *Server) Histograms() []Histogram {
	read := func(name string, from *monitor.Histogram, help string) Histogram {
		h := Histogram{Name: name, Help: help}
		h.Count, h.Sum, h.Buckets = from.Read()
		return h
	}
	return []Histogram{
		read("request_seconds", &s.activity.requestTimes, "Time from reading a request on a key to having its reply, unless it waited for a key."),
		read("wait_seconds", &s.activity.waitTimes, "Time that requests and transactions waited for a key."),
	}
}
