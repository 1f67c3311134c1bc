package client_test

import (
	"bytes"
	"net"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/memcas/memcas/client"
)

type mishap int

const (
	cutReply    mishap = iota // the server gets the request; the connection closes in place of the reply
	loseReply                 // the server gets the request; nothing comes back
	holdRequest               // the request stays in the network until it is let go
)

// A trap springs on the next request that starts with one of its prefixes.
type trap struct {
	mishap   mishap
	prefixes []string
	sprung   chan struct{} // closed when the request is held, or the reply has been dropped
	letGo    chan struct{}
	answered chan struct{} // closed when the server has answered a held request
}

// A proxy stands between clients and a server, and has mishaps on demand.
type proxy struct {
	addr   string
	silent atomic.Bool // all traffic vanishes
	trap   atomic.Pointer[trap]
	sent   atomic.Int64 // requests
}

var (
	writes  = []string{"ms ", "ma ", "md ", "add ", "cas ", "set ", "incr "}
	adds    = []string{"ms ", "add "}
	swaps   = []string{"ms ", "cas "}
	removes = []string{"ms ", "cas "}
	reads   = []string{"mg ", "gets "}
)

func (p *proxy) arm(m mishap, prefixes []string) *trap {
	tr := &trap{m, prefixes, make(chan struct{}), make(chan struct{}), make(chan struct{})}
	p.trap.Store(tr)
	return tr
}

// throughProxy returns a client that reaches the server of opts through a new proxy.
func throughProxy(t *testing.T, opts client.Options) (*client.Client, *proxy) {
	p := startProxy(t, opts.Servers[0])
	opts.Servers = []string{p.addr}
	return connect(t, opts), p
}

func startProxy(t *testing.T, target string) *proxy {
	listener := got(net.Listen("tcp", "127.0.0.1:0"))(t)
	p := &proxy{addr: listener.Addr().String()}
	var wg sync.WaitGroup
	wg.Go(func() {
		for {
			front, err := listener.Accept()
			if err != nil {
				return
			}
			back, err := net.Dial("tcp", target)
			if err != nil {
				_ = front.Close()
				continue
			}
			var caught atomic.Pointer[trap]
			wg.Go(func() { p.requests(t.Context().Done(), front, back.(*net.TCPConn), &caught) })
			wg.Go(func() { p.replies(front, back, &caught) })
			wg.Go(func() {
				<-t.Context().Done()
				_, _ = front.Close(), back.Close()
			})
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		wg.Wait()
	})
	return p
}

func (p *proxy) requests(end <-chan struct{}, front net.Conn, back *net.TCPConn, caught *atomic.Pointer[trap]) {
	buf := make([]byte, 64<<10)
	for {
		n, err := front.Read(buf)
		if err != nil {
			if !p.silent.Load() {
				_ = back.CloseWrite()
			}
			return
		}
		p.sent.Add(1)
		if tr := p.trap.Load(); tr != nil && tr.matches(buf[:n]) && p.trap.CompareAndSwap(tr, nil) {
			caught.Store(tr)
			if tr.mishap == holdRequest {
				close(tr.sprung)
				select {
				case <-tr.letGo:
				case <-end:
				}
			}
		}
		if !p.silent.Load() {
			_, _ = back.Write(buf[:n])
		}
	}
}

func (p *proxy) replies(front, back net.Conn, caught *atomic.Pointer[trap]) {
	defer front.Close()
	buf := make([]byte, 64<<10)
	for {
		n, err := back.Read(buf)
		if err != nil {
			return
		}
		switch tr := caught.Swap(nil); {
		case tr == nil:
		case tr.mishap == holdRequest:
			close(tr.answered)
		case tr.mishap == cutReply:
			close(tr.sprung)
			return
		default:
			close(tr.sprung)
			continue
		}
		if !p.silent.Load() {
			_, _ = front.Write(buf[:n])
		}
	}
}

func (tr *trap) matches(request []byte) bool {
	for _, prefix := range tr.prefixes {
		if bytes.HasPrefix(request, []byte(prefix)) {
			return true
		}
	}
	return false
}
