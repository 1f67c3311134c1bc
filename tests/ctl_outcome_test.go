package tests

import (
	"bufio"
	"io"
	"net"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/memcas/memcas/internal/testbed"
)

var ctlWriteRequest = regexp.MustCompile(`^(set|add|cas|incr|decr|delete|ms|md|ma) `)

// ctlLosingRelay passes requests on to addr, and hangs up in place of passing on a write.
func ctlLosingRelay(t *testing.T, addr string) string {
	t.Helper()
	relay, err := net.Listen("tcp", "127.0.0.1:0")
	commandMust(t, err)
	t.Cleanup(func() { relay.Close() })
	serve := func(front net.Conn) {
		defer front.Close()
		back, err := net.Dial("tcp", addr)
		if err != nil {
			return
		}
		defer back.Close()
		go func() { _, _ = io.Copy(front, back) }()
		for requests := bufio.NewScanner(front); requests.Scan() && !ctlWriteRequest.Match(requests.Bytes()); {
			_, _ = io.WriteString(back, requests.Text()+"\r\n")
		}
	}
	go func() {
		for front, err := relay.Accept(); err == nil; front, err = relay.Accept() {
			go serve(front)
		}
	}()
	return relay.Addr().String()
}

func TestCtlExitsWith4ForEveryWriteWithoutAReply(t *testing.T) {
	t.Parallel()
	s := commandStart(t)
	newCtl(t, s.Addr).prints("", "set", "n", "5")
	c := newCtl(t, ctlLosingRelay(t, s.Addr))
	for _, command := range []string{
		"set n 1", "add m 1", "cas n 1 1", "incr n", "decr n", "delete n", "delete --prefix n",
	} {
		c.fails(4, "outcome unknown", strings.Fields(command)...)
	}
	c.fails(4, "the command did not run, but the lock may be held", "lock", "-n", "l", "--", "true")
}

func TestCtlExitsWith4IfAWritesResultIsLost(t *testing.T) {
	t.Parallel()
	c := newCtl(t, commandStart(t).Addr)
	c.prints("", "set", "n", "5")
	readOnly, err := os.Open(os.DevNull)
	commandMust(t, err)
	defer readOnly.Close()
	decr := c.cmd("decr", "n")
	decr.Stdout = readOnly
	if code := testbed.Start(t, decr).Wait(); code != 4 {
		t.Errorf("exit code %d", code)
	}
	c.prints("4", "get", "n")
}
