package bench

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"time"

	"github.com/memcas/memcas/protocol"
	"github.com/memcas/memcas/store"
)

// A slot is one place in a connection's pipeline. It keeps its request until the
// reply has been checked, and what the player wants to know for the next one.
type slot struct {
	server int
	op     store.Op
	id     id

	// A multiget's keys, and how many of them its reply has got past.
	keys   [][]byte
	ids    []id
	passed int

	// A gets/cas loop's state: whether op is its next step, and the number to store.
	underway bool
	number   uint64
}

// A player is a workload's side of one event loop.
type player interface {
	// request appends the slot's next request, and says how many operations that is.
	request(dst []byte, s *slot) (out []byte, ops int, err error)

	// reply checks a part of the reply in the manner of [protocol.Codec], and
	// says whether that was the last.
	reply(buf []byte, s *slot, c *Counts) (n int, last bool, err error)
}

// A hand is what every player holds.
type hand struct {
	codec  protocol.Codec
	random *rand.Rand
	picker picker
	result store.Result
}

// A pipe is a connection in an event loop. It sends a request from each slot in
// one write, and reads all the replies before it sends again.
type pipe struct {
	*session
	index    int
	slots    []slot
	answered int           // slots; all of them when the pipe is idle
	due      time.Duration // when the requests were meant to be sent
	blocked  bool          // the poller watches for room to write
}

// A loop drives some of a round's connections from one goroutine. That costs far
// less for each request than a goroutine for each connection would.
type loop struct {
	round    *round
	player   player
	meter    *meter
	poller   *poller
	pipes    []*pipe
	idle     chan *pipe // a queue, so that a fixed rate uses every connection in turn
	schedule schedule   // its interval is zero in a closed loop
	timeout  time.Duration
}

// pipeline plays a round on event loops.
func (d *dataset) pipeline(ctx context.Context, r *round, newPlayer func(hand) player) (*Report, error) {
	loops := make([]*loop, min(r.Threads, r.Conns))
	for i := range loops {
		poller, err := newPoller()
		if err != nil {
			return nil, err
		}
		random := rand.New(rand.NewPCG(r.Seed, r.number<<32|uint64(i)))
		loops[i] = &loop{
			round: r, meter: newMeter(1), poller: poller, idle: make(chan *pipe, r.Conns), timeout: d.target.timeout(),
			player: newPlayer(hand{codec: r.codec(), random: random, picker: newPicker(d.ranks, r.Zipf)}),
		}
		defer loops[i].close()
		if r.Rate > 0 {
			loops[i].schedule.interval = float64(len(loops)) * float64(time.Second) / r.Rate
		}
		r.meters = append(r.meters, loops[i].meter)
	}
	for i := range r.Conns {
		if err := loops[i%len(loops)].connect(ctx, d, i%len(d.target.Addrs)); err != nil {
			return nil, fmt.Errorf("connection %d of %d: %w", i+1, r.Conns, err)
		}
	}
	return r.run(ctx, len(loops), func(running context.Context, i int) error { return loops[i].run(running) })
}

func (l *loop) connect(ctx context.Context, d *dataset, server int) error {
	s, err := d.target.dial(ctx, server, l.round.codec())
	if err != nil {
		return err
	}
	p := &pipe{session: s, index: len(l.pipes), slots: make([]slot, l.round.Pipeline), answered: l.round.Pipeline}
	for i := range p.slots {
		p.slots[i].server = server
	}
	l.pipes = append(l.pipes, p)
	l.idle <- p
	// A first reply proves that the server has accepted the connection, which
	// keeps that work out of the measurement and its backlog from overflowing.
	if _, err := s.do(ctx, store.Op{Key: d.blank}); err != nil {
		return err
	}
	if err := s.socket.detach(); err != nil {
		return err
	}
	return l.poller.add(p.index, s.socket.fd)
}

func (l *loop) close() {
	for _, p := range l.pipes {
		p.close()
	}
	l.poller.close()
}

func (l *loop) run(running context.Context) error {
	var ready []int
	heard, sending := l.round.now(), true
	for {
		now := l.round.now()
		if sending && running.Err() != nil {
			if sending = false; l.schedule.interval > 0 {
				l.schedule.writeOff(l.meter, now)
			}
		}
		quiet := len(l.idle) == len(l.pipes)
		switch {
		case quiet && !sending:
			return nil
		case quiet || len(ready) > 0:
			heard = now
		case now-heard > l.timeout:
			return l.stalled()
		}

		err := l.sendDue(sending)
		if err == nil {
			ready, err = l.poller.wait(ready[:0], l.patience(now))
		}
		for i := 0; i < len(ready) && err == nil; i++ {
			if err = l.serve(l.pipes[ready[i]]); err == nil {
				err = l.sendDue(sending)
			}
		}
		if err != nil {
			return err
		}
	}
}

// patience returns how long the loop may sleep.
func (l *loop) patience(now time.Duration) time.Duration {
	const nap = 20 * time.Millisecond // how soon the end of the round is noticed
	switch {
	case l.round.Spin:
		return 0
	case l.schedule.interval > 0 && len(l.idle) > 0:
		return min(max(l.schedule.due-now, 0), nap)
	}
	return nap
}

func (l *loop) stalled() error {
	for _, p := range l.pipes {
		if p.answered < len(p.slots) {
			return p.blame(fmt.Errorf("no reply for %v: %w", l.timeout, os.ErrDeadlineExceeded))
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
			return p.blame(err)
		}
	}
	return nil
}

func (l *loop) send(p *pipe) error {
	out, total := p.out[:0], 0
	for i := range p.slots {
		var ops int
		var err error
		if out, ops, err = l.player.request(out, &p.slots[i]); err != nil {
			return err
		}
		total += ops
	}
	p.out, p.answered = out, 0
	l.schedule.advance(int64(total))
	if _, err := p.stream.Write(out); err != nil {
		return err
	}
	return l.watchWrites(p)
}

func (l *loop) watchWrites(p *pipe) error {
	if p.blocked == (len(p.socket.unsent) > 0) {
		return nil
	}
	p.blocked = !p.blocked
	return l.poller.watchWrites(p.index, p.socket.fd, p.blocked)
}

// serve handles a socket that the poller reported.
func (l *loop) serve(p *pipe) error {
	var err error
	if p.blocked {
		err = errors.Join(p.socket.flush(), l.watchWrites(p))
	}
	// TLS hands over one record at a time, however many the one read brought.
	for p.socket.readable = true; err == nil; {
		if err = p.read(); err == nil {
			err = l.receive(p)
		}
	}
	if errors.Is(err, errNotReady) {
		return nil
	}
	return p.blame(err)
}

func (l *loop) receive(p *pipe) error {
	took := l.round.now() - p.due
	var counts Counts
	for p.parsed < len(p.in) {
		if p.answered == len(p.slots) {
			return wrong("%.80q answers no request", p.in[p.parsed:])
		}
		n, last, err := l.player.reply(p.in[p.parsed:], &p.slots[p.answered], &counts)
		if err != nil {
			return err
		}
		if n == 0 {
			break
		}
		if p.parsed += n; last {
			if p.answered++; p.answered == len(p.slots) {
				l.idle <- p
			}
		}
	}
	l.meter.record(0, counts, took)
	return nil
}
