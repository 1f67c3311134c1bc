package conn

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// fullPipeline is the number of unanswered tickets from which new calls take another pipeline.
	fullPipeline = 256

	// goodBatch is the number of tickets that is sent at once, even if more callers
	// are ready to run. The server then works while those callers run.
	goodBatch = 32

	// busyPipeline is the number of unanswered tickets from which the reader watches
	// the contexts of further callers. See [pipeline.watch].
	busyPipeline = 8

	// maxSpare is the size of the largest request buffer that is kept for the next batch.
	maxSpare = 256 << 10
)

var (
	errCongested = errors.New("the pipeline is congested")
	errRetired   = errors.New("the pipeline takes no more calls")
	errDiverted  = errors.New("an earlier call holds up the connection")
)

// A pipeline is a connection that many goroutines use at once.
//
// A caller appends its request to a buffer and its ticket to a queue. At most one
// goroutine writes: it sends all that has gathered, in one system call. At most
// one reads: it hands the replies to the tickets in order. No timer delays a call.
// A batch is the calls of the goroutines that were ready to run before the writer.
// The writer and the reader exist only while they have work.
//
// A caller that is alone does the writing and the reading itself, because each
// switch to another goroutine would cost it more than the server's work does.
type pipeline struct {
	server *Server
	lane   *lane

	connected chan struct{} // closed when conn or dialErr is set
	ready     atomic.Bool   // conn is set
	conn      *conn
	dialErr   error

	carried  atomic.Int64 // tickets that were ever submitted
	answered atomic.Int64 // tickets that are done
	resumed  atomic.Int64 // tickets whose callers have stopped waiting
	heldBack atomic.Bool  // there are unsent tickets, and no writer
	blocked  atomic.Bool  // the oldest ticket is slow, or is getting a large value

	// These belong to the reader.
	batch      []*ticket     // taken from inFlight
	next       int           // the first ticket in batch that is not done
	lastRead   time.Duration // when bytes last came, or the reader started
	lastAnswer time.Duration // when a ticket was last done, or the reader started

	mu               sync.Mutex // guards the fields below
	requests, spare  []byte     // requests are those of the unsent tickets
	unsent, inFlight []*ticket
	writing, reading bool
	watching         bool  // the reader wakes up each watchInterval
	retired          error // why it takes no more calls
}

// connect gives the pipeline its connection, or takes it out of its place in the lane.
func (p *pipeline) connect(place *atomic.Pointer[pipeline]) {
	defer close(p.connected)
	p.conn, _, p.dialErr = p.server.take(p.server.config.Life)
	if p.dialErr != nil {
		place.CompareAndSwap(p, nil)
		return
	}
	p.conn.used = monotonic()
	p.conn.noReadDeadline = true
	p.ready.Store(true)
}

// submit adds calls to the pipeline. Unless it returns an error, t will be done.
func (p *pipeline) submit(ctx context.Context, t *ticket, calls []Call, opts Options, force bool) error {
	p.mu.Lock()
	idle := !p.writing && !p.reading && len(p.unsent) == 0
	err := p.checkAccepts(calls, opts, idle, force)
	if err == nil {
		p.requests, err = appendCalls(p.requests, calls, 0)
	}
	if err != nil {
		p.mu.Unlock()
		return err
	}
	// Callers that have their replies but have not run yet are likely to call again.
	alone := idle && p.resumed.Load() == p.carried.Load()
	unanswered := p.carried.Add(1) - p.answered.Load()
	if unanswered > busyPipeline {
		p.watch(ctx, t)
	}
	if alone {
		p.runAlone(ctx, t)
		return nil
	}
	p.unsent = append(p.unsent, t)
	p.startWriter()
	p.mu.Unlock()
	return nil
}

// startWriter starts the writer if there is work for it. While callers that have
// their replies are still waiting for a processor, a small batch is held back: they
// tend to call again, and the last of them starts the writer. The caller holds p.mu.
func (p *pipeline) startWriter() {
	if p.writing || len(p.unsent) == 0 {
		return
	}
	p.heldBack.Store(true) // before the counters are read, so that resume cannot miss it
	if len(p.unsent) >= goodBatch || p.resumed.Load() >= p.answered.Load() {
		p.heldBack.Store(false)
		p.writing = true
		go p.writeBatch(len(p.unsent) < goodBatch)
	}
}

// resume notes that a ticket's caller has stopped waiting.
func (p *pipeline) resume() {
	if p.resumed.Add(1) >= p.answered.Load() && p.heldBack.Load() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.startWriter()
	}
}

// checkAccepts returns an error unless the pipeline takes the calls. The caller holds p.mu.
func (p *pipeline) checkAccepts(calls []Call, opts Options, idle, force bool) error {
	switch {
	case p.retired != nil:
		return errRetired
	case idle && (!p.conn.canCarry(calls, opts) || !p.conn.isAlive(monotonic())):
		p.retire(errHungUp)
		p.server.discard(p.conn)
		return errRetired
	case idle:
		return nil
	case !p.conn.canCarry(calls, opts):
		return errChanged
	case !force && (p.blocked.Load() || p.carried.Load()-p.answered.Load() >= fullPipeline):
		return errCongested
	}
	return nil
}

// runAlone writes and reads on the caller's goroutine. It is called with p.mu
// held, and releases it.
func (p *pipeline) runAlone(ctx context.Context, t *ticket) {
	p.writing, p.reading = true, true
	sent, err := p.flush()
	t.sent = sent
	p.writing = false
	p.startWriter()
	p.mu.Unlock()

	p.batch, p.next = append(p.batch[:0], t), 0
	p.startClock()
	if err == nil {
		err = p.readUntilCancelled(ctx)
	}
	switch {
	case errors.Is(err, context.Canceled):
		go p.readLoop()
	case err != nil:
		p.fail(err)
	case p.nextBatch():
		go p.readLoop()
	}
}

func (p *pipeline) readUntilCancelled(ctx context.Context) error {
	if ctx.Done() != nil {
		defer context.AfterFunc(ctx, p.wakeReader)()
	}
	return p.readBatch(ctx)
}

// flush sends the gathered requests. It releases p.mu meanwhile.
func (p *pipeline) flush() (sent bool, err error) {
	requests := p.requests
	p.requests, p.spare = p.spare[:0], nil
	if p.conn.noReadDeadline {
		p.conn.noReadDeadline = false
		p.wakeReaderIn(min(p.server.config.Timeout, stallTime))
	}
	p.mu.Unlock()
	_ = p.conn.SetWriteDeadline(time.Now().Add(p.server.config.Timeout)) // a failure shows in Write
	sent, err = p.conn.write(requests)
	p.mu.Lock()
	if cap(requests) <= maxSpare {
		p.spare = requests
	}
	return sent, err
}

// writeBatch is the writer. With yield, goroutines that are ready to run add their calls first.
func (p *pipeline) writeBatch(yield bool) {
	if yield {
		runtime.Gosched()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.unsent) > 0 {
		p.sendBatch()
	}
	p.writing = false
	p.startWriter()
}

// sendBatch sends the unsent tickets' requests. The caller holds p.mu.
func (p *pipeline) sendBatch() {
	for _, t := range p.unsent {
		t.sent = true
	}
	p.inFlight = append(p.inFlight, p.unsent...)
	p.unsent = p.unsent[:0]
	if !p.reading { // it must run during the write, which may block until replies are read
		p.reading = true
		p.startClock()
		go p.readLoop()
	}
	if _, err := p.flush(); err != nil {
		p.retire(err)
		p.server.discard(p.conn) // the reader then fails the tickets that are in flight
	}
}

// retire makes the pipeline take no more calls, and fails the unsent ones. The
// caller holds p.mu.
func (p *pipeline) retire(cause error) {
	if p.retired == nil {
		p.retired = cause
	}
	p.failTickets(p.unsent)
	p.unsent, p.requests = nil, nil
}

func (p *pipeline) failTickets(list []*ticket) {
	for _, t := range list {
		t.err = p.retired
		t.done <- true
	}
}
