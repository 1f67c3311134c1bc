package driver

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"
)

// A Script is one place in a connection's pipeline. It has one request at a time.
type Script interface {
	// Request appends the next request, and says how many operations that is.
	Request(dst []byte) (out []byte, ops int, err error)

	// Reply checks a part of the reply at the start of buf, and adds to c. It
	// returns the length of the part, or zero if buf does not hold all of it yet.
	// last says that the reply has no more parts.
	Reply(buf []byte, c *Counts) (n int, last bool, err error)
}

// A MultiStep is a script whose operation takes several requests, such as locking
// and unlocking. The steps are timed together, and the end of a round does not
// come between them. It must be the only script of its pipe.
type MultiStep interface {
	Script
	Underway() bool // the operation needs another request
}

// A Pipe is a connection with its scripts. It sends a request from each script
// in one write, and reads all the replies before it sends again.
type Pipe struct {
	Conn    *Conn
	Scripts []Script
}

func appendRequests(dst []byte, scripts []Script) (out []byte, total int, err error) {
	for _, script := range scripts {
		var ops int
		dst, ops, err = script.Request(dst)
		if err != nil {
			return nil, 0, err
		}
		total += ops
	}
	return dst, total, nil
}

// A pipeState is a pipe in an event loop.
type pipeState struct {
	*Conn
	scripts   []Script
	multiStep MultiStep // nil unless the script is one
	index     int
	answered  int           // the scripts that have their reply; all of them when the pipe is idle
	due       time.Duration // when the requests were meant to be sent
	blocked   bool          // the poller watches for room to write
}

// A loop drives pipes from one goroutine. That costs far less for each request
// than a goroutine for each connection would.
type loop struct {
	round    *Round
	meter    *meter
	poller   *poller
	pipes    []*pipeState
	idle     chan *pipeState // a queue, so that a fixed rate uses every connection in turn
	schedule schedule        // its interval is zero in a closed loop
	counts   Counts          // of the present read; a field, so that it is not allocated each time
}

// RunPipes runs an event loop for each group of pipes, and measures them. Scripts
// in one group may share memory without locks. The caller closes the connections.
func (r *Round) RunPipes(ctx context.Context, groups ...[]Pipe) (*Result, error) {
	loops := make([]*loop, len(groups))
	for i, pipes := range groups {
		poller, err := newPoller()
		if err != nil {
			return nil, err
		}
		defer poller.close()
		l := &loop{round: r, meter: r.newMeter(1), poller: poller, idle: make(chan *pipeState, len(pipes))}
		if r.Rate > 0 {
			l.schedule.interval = float64(len(loops)) * float64(time.Second) / r.Rate
		}
		for _, pipe := range pipes {
			if err := l.add(pipe); err != nil {
				return nil, err
			}
		}
		loops[i] = l
	}
	return r.Run(ctx, len(loops), func(running context.Context, i int) error { return loops[i].run(running) })
}

func (l *loop) add(pipe Pipe) error {
	p := &pipeState{Conn: pipe.Conn, scripts: pipe.Scripts, index: len(l.pipes), answered: len(pipe.Scripts)}
	p.multiStep, _ = pipe.Scripts[0].(MultiStep)
	l.pipes = append(l.pipes, p)
	l.idle <- p
	if err := p.socket.detach(); err != nil {
		return err
	}
	return l.poller.add(p.index, p.socket.fd)
}

func (l *loop) run(running context.Context) error {
	var ready []int
	lastHeard := l.round.now()
	sending := true
	for {
		now := l.round.now()
		if sending && running.Err() != nil {
			sending = false
			l.schedule.recordUnsent(l.meter, now)
		}
		allIdle := len(l.idle) == len(l.pipes)
		switch {
		case allIdle && !sending:
			return nil
		case allIdle || len(ready) > 0:
			lastHeard = now
		case now-lastHeard > l.round.Timeout:
			return l.timeoutError()
		}

		err := l.sendDue(sending)
		if err != nil {
			return err
		}
		ready, err = l.poller.wait(ready[:0], l.sleepTime(now))
		if err != nil {
			return err
		}
		for _, i := range ready {
			if err := l.serve(l.pipes[i]); err != nil {
				return err
			}
			if err := l.sendDue(sending); err != nil {
				return err
			}
		}
	}
}

// sleepTime returns how long the loop may wait for replies.
func (l *loop) sleepTime(now time.Duration) time.Duration {
	const longest = 20 * time.Millisecond // The end of the round is noticed within this time.
	switch {
	case l.round.Spin:
		return 0
	case l.schedule.interval > 0 && len(l.idle) > 0:
		return min(max(l.schedule.due-now, 0), longest)
	}
	return longest
}

// timeoutError names a server that owes a reply.
func (l *loop) timeoutError() error {
	for _, p := range l.pipes {
		if p.answered < len(p.scripts) {
			return p.Annotate(fmt.Errorf("no reply for %v: %w", l.round.Timeout, os.ErrDeadlineExceeded))
		}
	}
	return nil
}

// sendDue starts the idle pipes whose time has come.
func (l *loop) sendDue(sending bool) error {
	for sending && len(l.idle) > 0 {
		due := l.round.now()
		if l.schedule.interval > 0 {
			if l.schedule.due > due {
				break
			}
			due = l.schedule.due
		}
		p := <-l.idle
		p.due = due
		if err := l.send(p); err != nil {
			return p.Annotate(err)
		}
	}
	return nil
}

func (l *loop) send(p *pipeState) error {
	out, ops, err := appendRequests(p.Out[:0], p.scripts)
	if err != nil {
		return err
	}
	p.Out = out
	p.answered = 0
	l.schedule.advance(int64(ops))
	if _, err := p.stream.Write(out); err != nil {
		return err
	}
	return l.watchWrites(p)
}

func (l *loop) watchWrites(p *pipeState) error {
	blocked := len(p.socket.unsent) > 0
	if blocked == p.blocked {
		return nil
	}
	p.blocked = blocked
	return l.poller.watchWrites(p.index, p.socket.fd, blocked)
}

// serve handles a socket that the poller reported.
func (l *loop) serve(p *pipeState) error {
	var err error
	if p.blocked {
		err = errors.Join(p.socket.flush(), l.watchWrites(p))
	}
	// A layer may need several reads to pass on what one read of the socket brought.
	p.socket.readable = true
	for err == nil {
		err = p.read()
		if err == nil {
			err = l.receive(p)
		}
	}
	if errors.Is(err, errNotReady) {
		return nil
	}
	return p.Annotate(err)
}

// receive passes what has been read to the scripts, and records their operations.
func (l *loop) receive(p *pipeState) error {
	took := l.round.now() - p.due
	l.counts = Counts{}
	for p.parsed < len(p.in) {
		if p.answered == len(p.scripts) {
			return Wrong("%.80q answers no request", p.in[p.parsed:])
		}
		n, last, err := p.scripts[p.answered].Reply(p.in[p.parsed:], &l.counts)
		if err != nil {
			return err
		}
		if n == 0 {
			break
		}
		p.parsed += n
		if last {
			p.answered++
		}
	}
	l.meter.record(0, l.counts, took)
	switch {
	case p.answered < len(p.scripts):
	case p.multiStep != nil && p.multiStep.Underway():
		return l.send(p)
	default:
		l.idle <- p
	}
	return nil
}
