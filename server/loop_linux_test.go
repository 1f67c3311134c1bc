package server_test

import (
	"context"
	"log/slog"
	"maps"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/memcas/memcas/internal/testbed"
	"github.com/memcas/memcas/server"
	"github.com/memcas/memcas/store"
)

// These tests pin down how the server lives with each of evio's habits. A client
// that never reads, and so is never detached, is in TestTimeouts.

func descriptors(t *testing.T) (fds []int) {
	t.Helper()
	entries, err := os.ReadDir("/proc/self/fd")
	if err != nil {
		t.Fatal(err)
	}
	for _, entry := range entries {
		fd, _ := strconv.Atoi(entry.Name())
		fds = append(fds, fd)
	}
	return fds
}

// serverSide returns the descriptors of the server's end of c.
func serverSide(t *testing.T, c net.Conn) (fds []int) {
	t.Helper()
	for _, fd := range descriptors(t) {
		peer, _ := syscall.Getpeername(fd)
		if peer, ok := peer.(*syscall.SockaddrInet4); ok && peer.Port == c.LocalAddr().(*net.TCPAddr).Port {
			fds = append(fds, fd)
		}
	}
	return fds
}

func fcntl(fd, command int) int {
	flags, _, _ := syscall.Syscall(syscall.SYS_FCNTL, uintptr(fd), uintptr(command), 0)
	return int(flags)
}

func TestLoopSocketBeforeAndAfterHandover(t *testing.T) {
	f := start(t, server.Config{Loops: 1})
	c := f.dial()
	for handovers, request := range []string{"mg k", "mg k W1"} {
		if got := c.Ask(request); got != "EN" {
			t.Fatalf("%s gave %q", request, got)
		}
		f.await("conn_handovers", uint64(handovers))
		fds := serverSide(t, c)
		if len(fds) != 1 {
			t.Fatalf("after %s the socket has descriptors %v", request, fds)
		}
		if on, err := syscall.GetsockoptInt(fds[0], syscall.IPPROTO_TCP, syscall.TCP_NODELAY); on == 0 {
			t.Errorf("after %s TCP_NODELAY is off (%v)", request, err)
		}
		if fcntl(fds[0], syscall.F_GETFL)&syscall.O_NONBLOCK == 0 {
			t.Errorf("after %s the socket blocks", request)
		}
		if fcntl(fds[0], syscall.F_GETFD)&syscall.FD_CLOEXEC == 0 {
			t.Errorf("after %s a child process would inherit the socket", request)
		}
	}
}

func TestLoopShortWriteLosesNothing(t *testing.T) {
	const gets = 3000
	f := start(t, server.Config{Loops: 1})
	reply := f.setLarge(8 << 10)
	slow := f.dial()
	slow.Send(strings.Repeat("get k\r\n", gets) + "incr absent 1\r\n")
	other := f.dial() // which the loop goes on serving
	testbed.Eventually(t, "the reply to stall", func() bool {
		return slices.Contains(slices.Collect(maps.Values(other.Stats("conns"))), "conn_mwrite")
	})
	slow.Send("mn\r\n")
	if want := strings.Repeat(reply, gets) + "NOT_FOUND\r\nMN\r\n"; slow.Next(len(want)) != want {
		t.Error("the replies are wrong")
	}
	f.await("conn_handovers", 1)
}

func TestLoopIsNeverGivenAPath(t *testing.T) {
	f, dir := start(t, server.Config{Loops: 1}), t.TempDir()
	for _, addr := range []string{"unix://" + dir, dir} {
		if _, err := f.Server.Server.Listen(addr); err == nil {
			t.Errorf("Listen(%s) succeeded", addr)
		}
	}
	if _, err := os.Stat(dir); err != nil {
		t.Error(err)
	}
}

func TestOnlyTheLoopsWatchTheListener(t *testing.T) {
	const loops = 2
	f := start(t, server.Config{Loops: loops})
	f.dial().Ask("mn")
	var socket syscall.Stat_t
	for _, fd := range descriptors(t) {
		name, _ := syscall.Getsockname(fd)
		_, unconnected := syscall.Getpeername(fd)
		if name, ok := name.(*syscall.SockaddrInet4); ok && unconnected != nil && strings.HasSuffix(f.Addr, ":"+strconv.Itoa(name.Port)) {
			_ = syscall.Fstat(fd, &socket) // a failure shows below
		}
	}
	watches := 0
	for _, fd := range descriptors(t) {
		info, _ := os.ReadFile("/proc/self/fdinfo/" + strconv.Itoa(fd)) // it may be closed by now
		watches += strings.Count(string(info), " ino:"+strconv.FormatUint(socket.Ino, 16)+" ")
	}
	if watches != loops {
		t.Errorf("the listener is watched %d times", watches)
	}
}

func TestLoopOutlivesAFailedAccept(t *testing.T) {
	f := start(t, server.Config{Loops: 2, Logger: slog.New(slog.DiscardHandler)})
	before := f.dial()
	before.Ask("mn")
	socket, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		t.Fatal(err)
	}
	file := os.NewFile(uintptr(socket), "client")
	defer file.Close()

	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		t.Fatal(err)
	}
	setLimit := func(n uint64) {
		if err := syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: n, Max: limit.Max}); err != nil {
			t.Fatal(err)
		}
	}
	defer setLimit(limit.Cur)
	setLimit(0)
	port, _ := strconv.Atoi(f.Addr[strings.LastIndex(f.Addr, ":")+1:])
	if err := syscall.Connect(socket, &syscall.SockaddrInet4{Port: port, Addr: [4]byte{127, 0, 0, 1}}); err != nil {
		t.Fatal(err)
	}
	f.await("listen_disabled_num", 1) // the plain driver has taken over, and fails too
	setLimit(limit.Cur)

	during, err := net.FileConn(file)
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []*testbed.Conn{testbed.Wrap(t, during), f.dial()} {
		if got := c.Ask("mn"); got != "MN" {
			t.Errorf("mn gave %q", got)
		}
	}
}

// openFilesUntil opens and closes files until done, and fails if one is closed behind its back.
func openFilesUntil(done <-chan error) error {
	for {
		select {
		case err := <-done:
			return err
		default:
		}
		f, err := os.Open(os.DevNull)
		if err != nil {
			return err
		}
		runtime.Gosched()
		if err := f.Close(); err != nil {
			return err
		}
	}
}

func TestLoopStartsAndStopsBesideOtherFiles(t *testing.T) {
	st, err := store.New(store.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer st.Close()
	var files []*os.File
	open := 0
	for round := range 12 {
		srv := server.New(st, server.Config{Loops: 2})
		addrs, err := srv.Listen("127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		if round%2 == 0 { // the other rounds stop at once
			c := testbed.Dial(t, addrs[0].String())
			c.Ask("mn")
			c.Close()
		}
		stopped := make(chan error)
		go func() { stopped <- srv.Shutdown(context.Background()) }()
		if err := openFilesUntil(stopped); err != nil {
			t.Fatal(err)
		}
		if round == 0 {
			open = len(descriptors(t))
		}
		// These take the numbers that the server has just given up.
		for i := range 4 {
			file, err := os.Create(filepath.Join(t.TempDir(), strconv.Itoa(i)))
			if err != nil {
				t.Fatal(err)
			}
			files = append(files, file)
		}
	}
	for _, file := range files {
		if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() || info.Size() != 0 {
			t.Errorf("%s was closed or written to: %v", file.Name(), err)
		}
		file.Close()
	}
	if now := len(descriptors(t)); now != open {
		t.Errorf("%d descriptors are open, and %d were after the first round", now, open)
	}
}
