package testbed

import (
	"cmp"
	"net"
	"os"
	"os/exec"
	"os/user"
	"slices"
	"testing"
)

// A Server is a process that accepts connections.
type Server struct {
	*Process
	Addr string
}

// Memcas starts the memcas command on a free loopback port, with a state folder
// of its own, and waits until it accepts connections.
func Memcas(t testing.TB, args ...string) *Server {
	t.Helper()
	port := FreePort(t)
	return Serve(t, MemcasCmd(t, append([]string{"-p", port}, args...)...), "127.0.0.1:"+port)
}

// MemcasCmd returns a memcas command with just these arguments, for [Start] or
// [Serve]. Its default state folder is a temporary one.
func MemcasCmd(t testing.TB, args ...string) *exec.Cmd {
	t.Helper()
	cmd := exec.Command(Command(t, "memcas"), args...)
	cmd.Env = append(os.Environ(), "STATE_DIRECTORY=", "XDG_STATE_HOME="+t.TempDir())
	return cmd
}

// Memcached is like [Memcas] for the installed memcached, or the one that
// MEMCAS_MEMCACHED names. See [Need] for when there is none.
func Memcached(t testing.TB, args ...string) *Server {
	t.Helper()
	program := Need(t, cmp.Or(os.Getenv("MEMCAS_MEMCACHED"), "memcached"))
	me, err := user.Current() // memcached refuses to start as root without -u
	must(t, err)
	port := FreePort(t)
	args = append([]string{"-l", "127.0.0.1", "-p", port, "-U", "0", "-u", me.Username}, args...)
	return Serve(t, exec.Command(program, args...), "127.0.0.1:"+port)
}

// Serve starts cmd and waits until it accepts connections at addr, which is as for [Dial].
func Serve(t testing.TB, cmd *exec.Cmd, addr string) *Server {
	t.Helper()
	p := Start(t, cmd)
	Eventually(t, "a listener on "+addr, func() bool {
		if p.Exited() {
			t.Fatalf("%s ended with code %d before it listened", cmd, p.Wait())
		}
		c, err := net.Dial(network(addr), addr)
		return err == nil && c.Close() == nil
	})
	return &Server{Process: p, Addr: addr}
}

// Restart kills the server if it still runs, and starts the same command again
// with the same address and state folder, and any further arguments.
func (s *Server) Restart(more ...string) *Server {
	s.t.Helper()
	s.Kill()
	cmd := exec.Command(s.cmd.Path, slices.Concat(s.cmd.Args[1:], more)...)
	cmd.Env, cmd.Dir = s.cmd.Env, s.cmd.Dir
	return Serve(s.t, cmd, s.Addr)
}
