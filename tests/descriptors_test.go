package tests

import (
	"io"
	"os/exec"
	"strconv"
	"testing"

	"github.com/memcas/memcas/internal/testbed"
)

const descriptorLimit = 128

// withFewDescriptors makes cmd run under descriptorLimit.
func withFewDescriptors(cmd *exec.Cmd) *exec.Cmd {
	script := "ulimit -n " + strconv.Itoa(descriptorLimit) + ` && exec "$@"`
	limited := exec.Command("sh", append([]string{"-c", script, "sh"}, cmd.Args...)...)
	limited.Env = cmd.Env
	return limited
}

// descriptorsRunOut brings more clients than there are descriptors, and checks
// that an earlier client, if any, is served meanwhile, and a new one after relieve.
func descriptorsRunOut(t *testing.T, addr string, earlier *testbed.Conn, relieve func()) {
	var crowd []*testbed.Conn
	for range 3 * descriptorLimit {
		c := testbed.Dial(t, addr)
		_, _ = io.WriteString(c, "mg absent C0 W60000\r\n") // the server may have refused it
		crowd = append(crowd, c)
	}
	for i := 0; i < 10 && earlier != nil; i++ {
		// A wait, since moving a connection off the event loop takes a descriptor.
		earlier.Send("mg absent C0 W10\r\nmg key0 v\r\n")
		earlier.Expect("EN\r\nVA 4\r\nkey0\r\n")
	}
	for _, c := range crowd {
		resetConn(c.Conn)
	}
	relieve()
	testbed.Eventually(t, "a new client to be served", func() bool {
		s, err := speakerDial(addr, "meta")
		if err != nil {
			return false
		}
		defer resetConn(s.Conn)
		res, _ := s.do(speakerOp{verb: "get", key: "key0"})
		return res.value == "key0"
	})
}

func TestCommandOutlivesItsDescriptors(t *testing.T) {
	t.Parallel()
	addr := testbed.FreeAddr(t)
	testbed.Serve(t, withFewDescriptors(testbed.MemcasCmd(t, "-l", addr, "-c", "10000", "--max-waiters", "10000")), addr)
	c := testbed.Dial(t, addr)
	toolFill(c, "key", 1)
	descriptorsRunOut(t, addr, c, func() {})
}

func TestEmbeddedServerOutlivesItsHostsDescriptors(t *testing.T) {
	onEachDriver(t, func(t *testing.T, d driver) {
		addr := testbed.FreeAddr(t)
		cmd := withFewDescriptors(exec.Command(testbed.Build(t, "./tests/testdata/host"), addr, strconv.Itoa(d.loops)))
		stdin, err := cmd.StdinPipe()
		check(t, err)
		host := testbed.Serve(t, cmd, addr)
		tell := func(line string) {
			_, err := io.WriteString(stdin, line+"\n")
			check(t, err)
			host.WaitLog("done: " + line)
		}
		c := testbed.Dial(t, addr)
		toolFill(c, "key", 1)
		testbed.Eventually(t, "one connection", func() bool { return c.Stat("curr_connections") == 1 })
		tell("hog")
		if d.loops > 0 {
			c = nil // as server.Config.Loops says, evio then drops its connections
		}
		descriptorsRunOut(t, addr, c, func() {
			host.WaitLog("too many open files")
			tell("release")
		})
	})
}
