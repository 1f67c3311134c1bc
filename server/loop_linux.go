package server

import (
	"errors"
	"io"
	"net"
	"os"
	"reflect"
	"syscall"
	"time"

	"github.com/tidwall/evio"

	"github.com/memcas/memcas/internal/netaddr"
)

// This file holds all that knows of evio, whose version 1.0.8 is small and fast
// but no longer maintained. Each comment that starts with "evio" names one of its
// behaviours that the server has to work around.

// evio can miss a stop that comes before it has begun to wait for one, and
// tells nobody when it has. That takes it microseconds; this leaves a wide margin.
const loopStartTime = 100 * time.Millisecond

// A loopGroup is one run of evio: some event loops that share some listeners.
type loopGroup struct {
	srv          *Server
	loops        []loop
	commitLoops  []*commitLoop
	standbys     []net.Listener // a [standbyListener] for each of evio's listeners
	placeholders []*os.File
	stoppableAt  time.Time
	done         chan struct{}

	// optionsPerConn is set if a listener refused the socket options, as a
	// Multipath TCP socket does on Linux 5.15. Each connection then sets its own.
	optionsPerConn bool
}

func (s *Server) listenLoops(addrs []string) ([]net.Addr, error) {
	g := &loopGroup{srv: s, loops: make([]loop, s.cfg.Loops), done: make(chan struct{})}
	// evio removes whatever is at a unix socket's path, and reads options from an
	// address, so it is given only TCP addresses that have been resolved here.
	urls := make([]string, len(addrs))
	for i, addr := range addrs {
		resolved, err := net.ResolveTCPAddr(netaddr.Network(addr), addr)
		if err != nil {
			return nil, &net.OpError{Op: "listen", Net: "tcp", Err: err}
		}
		urls[i] = netaddr.Network(addr) + "://" + resolved.String()
	}

	if err := g.openPlaceholders(); err != nil {
		return nil, err
	}
	var bound []net.Addr
	started := make(chan error, 2)
	events := evio.Events{
		NumLoops:    len(g.loops),
		LoadBalance: evio.LeastConnections,
		Opened:      g.opened,
		Data:        loopData,
		Detached:    loopDetached,
		Closed:      loopClosed,
		// evio's ticker outlives it and writes to a closed descriptor, so there is no Tick.
		Serving: func(info evio.Server) evio.Action {
			bound = info.Addrs
			err := g.begin(bound)
			started <- err
			if err != nil {
				return evio.Shutdown
			}
			return evio.None
		},
	}
	go func() {
		defer close(g.done)
		started <- evio.Serve(events, urls...)
		g.closePlaceholders()
		g.end()
	}()
	if err := <-started; err != nil {
		<-g.done
		return nil, err
	}
	return bound, nil
}

// openPlaceholders takes the lowest free descriptors before evio opens its listeners.
//
// evio closes a listener's descriptor twice, which hits whatever was given that
// number in between. New files get the lowest numbers, so the placeholders are closed
// just before, and such files get theirs.
func (g *loopGroup) openPlaceholders() error {
	const placeholders = 16
	for range placeholders {
		f, err := os.Open(os.DevNull)
		if err != nil {
			g.closePlaceholders()
			return err
		}
		g.placeholders = append(g.placeholders, f)
	}
	return nil
}

func (g *loopGroup) closePlaceholders() {
	for _, f := range g.placeholders {
		_ = f.Close() // a second time is harmless
	}
}

// begin starts the commit loops, takes the standby descriptors, and registers the group with the server.
func (g *loopGroup) begin(addrs []net.Addr) (err error) {
	defer func() {
		if err != nil {
			closeAll(g.standbys)
			g.standbys = nil
			err = errors.Join(err, g.closeCommitLoops())
		}
	}()
	s := g.srv
	for i := range g.loops {
		if i%loopsPerCommitLoop == 0 {
			next, err := startCommitLoop(s)
			if err != nil {
				return err
			}
			g.commitLoops = append(g.commitLoops, next)
		}
		g.loops[i] = loop{worker: new(worker), commitLoop: g.commitLoops[i/loopsPerCommitLoop]}
	}
	for _, addr := range addrs {
		standby, err := newStandbyListener(addr)
		if err != nil {
			return err
		}
		g.standbys = append(g.standbys, standby)
		s.applyBacklog(standby)
		if control(standby, setSocketOptions) != nil {
			g.optionsPerConn = true
		}
	}
	g.stoppableAt = time.Now().Add(loopStartTime)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closing.Load() {
		return ErrServerClosed
	}
	s.loops, s.loopAddrs = append(s.loops, g), append(s.loopAddrs, addrs...)
	return nil
}

// setSocketOptions sets options that a connection inherits from its listener.
// evio leaves Nagle's algorithm on, and does not look for dead peers.
func setSocketOptions(fd int) error {
	return os.NewSyscallError("setsockopt", errors.Join(
		syscall.SetsockoptInt(fd, syscall.IPPROTO_TCP, syscall.TCP_NODELAY, 1),
		syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_KEEPALIVE, 1),
	))
}

// end runs when evio has returned.
//
// evio stops at any error from accept, a lack of descriptors among them, and
// returns as if asked to. Starting it again would need more descriptors, and it
// panics without them, so the plain driver takes the sockets over.
func (g *loopGroup) end() {
	s := g.srv
	if len(g.standbys) == 0 || !s.track(g.standbys...) {
		return
	}
	s.cfg.Logger.Warn("the event loop failed to accept a connection and dropped its clients; " +
		"serving on with a goroutine for each connection")
	for _, ln := range g.standbys {
		go s.accept(ln) //nolint:errcheck // it fails only when Shutdown closes ln
	}
}

// Close stops the loops and waits for them. Shutting the listening sockets down
// makes accept fail, and unlike dialling them it needs no descriptor and no route.
func (g *loopGroup) Close() error {
	time.Sleep(time.Until(g.stoppableAt))
	g.closePlaceholders()
	for _, ln := range g.standbys {
		// If this fails the socket is closed, and so the loops have stopped already.
		_ = control(ln, func(fd int) error { return syscall.Shutdown(fd, syscall.SHUT_RD) })
	}
	select {
	case <-g.done:
		return g.closeCommitLoops()
	case <-time.After(5 * time.Second):
		return errors.New("the event loop did not stop")
	}
}

func (g *loopGroup) closeCommitLoops() (err error) {
	for _, l := range g.commitLoops {
		err = errors.Join(err, l.close())
	}
	return err
}

// loopInterrupter interrupts a connection by having its loop call loopData with no input.
type loopInterrupter struct{ ec evio.Conn }

func (l loopInterrupter) interrupt(bool) { l.ec.Wake() }

func (g *loopGroup) opened(ec evio.Conn) ([]byte, evio.Options, evio.Action) {
	// evio shows neither the descriptor nor the loop, but its own writes cost three
	// more system calls than ours.
	fields := reflect.ValueOf(ec).Elem()
	fd := int(fields.FieldByName("fd").Int())
	index := fields.FieldByName("loop").Elem().FieldByName("idx").Int()

	l := &loopConn{fd: fd, loop: &g.loops[index]}
	if err := g.srv.register(&l.conn, loopInterrupter{ec}, ec.LocalAddr(), ec.RemoteAddr(), false); err != nil {
		if errors.Is(err, errTooManyConns) {
			_, _ = syscall.Write(fd, []byte(lineTooManyConns))
		}
		return nil, evio.Options{}, evio.Close
	}
	syscall.CloseOnExec(fd) // evio lets child processes inherit the socket
	if g.optionsPerConn {
		_ = setSocketOptions(fd) // the connection also works without them
	}
	ec.SetContext(l)
	return nil, evio.Options{ReuseInputBuffer: true}, evio.None
}

// loopData never returns output: evio would replace it at a Wake, and would not
// tell when it has gone out.
func loopData(ec evio.Conn, in []byte) ([]byte, evio.Action) {
	l, ok := ec.Context().(*loopConn)
	if !ok {
		return nil, evio.Close
	}
	switch l.handle(in) {
	case keepOnLoop:
		return nil, evio.None
	case handOver:
		return nil, evio.Detach
	default:
		// evio closes or detaches only at the socket's next event, which for a client
		// that does not read never comes. This makes one.
		_ = syscall.Shutdown(l.fd, syscall.SHUT_RDWR)
		return nil, evio.Close
	}
}

func loopDetached(ec evio.Conn, _ io.ReadWriteCloser) evio.Action {
	// evio's wrapper blocks a thread in each read, so it is dropped unused.
	if l, ok := ec.Context().(*loopConn); ok {
		l.moveOn()
	}
	return evio.None
}

func loopClosed(ec evio.Conn, _ error) evio.Action {
	if l, ok := ec.Context().(*loopConn); ok {
		l.close()
	}
	return evio.None
}
