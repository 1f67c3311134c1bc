// Package ports picks loopback ports for servers that tests, examples and benchmarks start.
package ports

import (
	"errors"
	"math/rand/v2"
	"net"
	"os"
	"strconv"
	"sync"
	"syscall"
)

// Ports come from below the range that kernels give to outgoing connections, so
// that none is taken before its server starts, or while it restarts.
const firstPort, portCount = 20000, 12000

// given has the ports that this process has tried. A client of a server that has ended
// may still dial its port, so none is used twice.
var given sync.Map

// A Reservation is some addresses on 127.0.0.1 whose TCP ports are free.
//
// A TCP port looks free whenever its server is down. So a reservation holds the UDP
// port of the same number, as a lock between the processes that use this package.
type Reservation struct {
	Addrs []string
	locks []net.PacketConn
}

// Reserve reserves n ports.
func Reserve(n int) (*Reservation, error) {
	r := new(Reservation)
	for tries := 0; len(r.Addrs) < n; tries++ {
		if tries == portCount {
			r.Release()
			return nil, errors.New("no free port on 127.0.0.1")
		}
		r.try("127.0.0.1:" + strconv.Itoa(firstPort+rand.IntN(portCount)))
	}
	return r, nil
}

func (r *Reservation) try(addr string) {
	if _, tried := given.LoadOrStore(addr, true); tried {
		return
	}
	lock, err := net.ListenPacket("udp", addr)
	if err != nil {
		return
	}
	if !canListen(addr) {
		_ = lock.Close()
		return
	}
	r.Addrs, r.locks = append(r.Addrs, addr), append(r.locks, lock)
}

// canListen lets no process start meanwhile. A new child has a copy of every socket
// for a moment, and would keep the port taken after it is closed here.
func canListen(addr string) bool {
	startFirstChild()
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	l, err := net.Listen("tcp", addr)
	return err == nil && l.Close() == nil
}

// At its first use of a process, package os tests the kernel by starting a child, and does
// not take ForkLock for that. startFirstChild makes it do so while no port is being tried.
var startFirstChild = sync.OnceFunc(func() {
	self, err := os.FindProcess(os.Getpid())
	if err == nil {
		_ = self.Release()
	}
})

// Release lets other processes have the ports.
func (r *Reservation) Release() {
	for _, lock := range r.locks {
		_ = lock.Close()
	}
}
