package tests

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/memcas/memcas/internal/testbed"
)

func ctlTxnFile(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "txn.json")
	commandFile(t, path, text)
	return path
}

func TestCtlTxnReadsFilesAsTheyAreSaved(t *testing.T) {
	t.Parallel()
	c := newCtl(t, commandStart(t).Addr)
	const clean = "{\"steps\": [\n  {\"op\": \"put\", \"key\": \"pin:q\", \"value\": \"Zoë\"}]}\n"
	windows := strings.ReplaceAll(clean, "\n", "\r\n")
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows)
	commandMust(t, err)
	for _, text := range []string{clean, "\n\n" + strings.TrimSpace(clean), "\ufeff" + windows, utf16} {
		if receipt := c.run(0, "txn", ctlTxnFile(t, text)); !strings.HasPrefix(receipt, `{"ok":true,"results":[{"id":`) {
			t.Errorf("the receipt is %q", receipt)
		}
		piped := c.cmd("txn")
		piped.Stdin = strings.NewReader(text)
		testbed.Run(t, piped)
		c.prints("Zoë", "queue", "take", "pin:q")
		c.prints("Zoë", "queue", "take", "pin:q")
	}
}

func TestCtlTxnExitCodes(t *testing.T) {
	t.Parallel()
	c := newCtl(t, commandStart(t).Addr)
	c.prints("", "set", "pin:n", "1")
	c.prints("", "set", "pin:word", "one")
	for _, test := range []struct {
		second string
		code   int
		said   string
	}{
		{`{"op": "decr", "key": "pin:n"}]`, 1, `step 1, on "pin:n"`},
		{`{"op": "take", "key": "pin:q", "ttl": 1}], "wait": 0.1`, 1, "empty"},
		{`{"op": "incr", "key": "pin:word"}]`, 3, "not a number"},
		{`{"op": "set", "key": "pin:a", "vlaue": ""}]`, 2, `step 1: unknown field "vlaue"`},
		{`{"op": "set", "key": "cached"}]`, 2, "pinned"},
		{`{"op": "get", "key": "pin:n"}], "cluster": "other"`, 2, "cluster"},
	} {
		c.fails(test.code, test.said, "txn", ctlTxnFile(t, `{"steps": [{"op": "decr", "key": "pin:n"}, `+test.second+"}"))
	}
	c.prints("1", "get", "pin:n")
	c.fails(2, "no such file", "txn", filepath.Join(t.TempDir(), "absent"))
	c.fails(2, "invalid", "txn", ctlTxnFile(t, ""))

	failed, _ := c.cmd("txn", ctlTxnFile(t, `{"steps": [{"op": "add", "key": "pin:n"}]}`)).Output()
	if want := `{"ok":false,"step":0,"reason":"exists"}` + "\n"; string(failed) != want {
		t.Errorf("a failure printed %q, want %q", failed, want)
	}
}

func TestCtlTxnAndQueueExitWith4WithoutAReply(t *testing.T) {
	t.Parallel()
	c := newCtl(t, ctlLosingRelay(t, commandStart(t).Addr))
	for _, p := range []*testbed.Process{
		c.start("txn", ctlTxnFile(t, `{"steps": [{"op": "set", "key": "pin:a"}]}`)),
		c.start("queue", "put", "pin:q", "a"),
	} {
		if code := p.Wait(); code != 4 {
			t.Errorf("exit code %d: %s", code, p.Log())
		}
	}
}

func TestCtlQueue(t *testing.T) {
	t.Parallel()
	c := newCtl(t, commandStart(t).Addr)
	c.prints("0\n", "queue", "count", "pin:q")
	c.fails(1, "empty", "queue", "take", "pin:q")
	c.fails(1, "empty", "queue", "take", "pin:q", "--wait", "50ms")
	c.prints("", "queue", "put", "pin:q", "late", "--delay", "1h")
	c.prints("", "queue", "put", "pin:q", "first\xff")
	c.fails(1, "full", "queue", "put", "pin:q", "third", "--capacity", "2")
	c.prints("2\n", "queue", "count", "pin:q")

	readOnly, err := os.Open(os.DevNull)
	commandMust(t, err)
	defer readOnly.Close()
	unprinted := c.cmd("queue", "take", "pin:q")
	unprinted.Stdout = readOnly
	if code := testbed.Start(t, unprinted).Wait(); code != 3 {
		t.Errorf("a take that cannot print exits with %d", code)
	}
	c.prints("first\xff", "queue", "take", "pin:q")

	waiter := c.start("--json", "queue", "take", "pin:q", "--wait", "1m")
	c.prints("", "queue", "put", "pin:q", "soon", "--delay", "200ms")
	if waiter.Wait() != 0 || !strings.HasSuffix(waiter.Log(), `"value":"soon","deliveries":1}`+"\n") {
		t.Errorf("the waiter printed %q", waiter.Log())
	}
	c.prints("1\n", "queue", "count", "pin:q")

	c.fails(2, "pinned", "queue", "put", "q", "a")
	c.fails(2, "only for queue put", "queue", "take", "pin:q", "--delay", "1s")
	c.fails(2, "want put KEY VALUE", "queue", "put", "pin:q")
}

func TestCtlMessagesAndReceiptsStayText(t *testing.T) {
	t.Parallel()
	c := newCtl(t, commandStart(t).Addr)
	take := ctlTxnFile(t, `{"steps": [{"op": "take", "key": "pin:q", "ttl": 60}]}`)
	for want, cmd := range map[string]*exec.Cmd{
		`"\x1b[2J\u009b"`:   c.cmd("queue", "take", "pin:q"),
		`"\u001b[2J\u009b"`: c.cmd("txn", take),
	} {
		c.prints("", "queue", "put", "pin:q", "\x1b[2J\u009b")
		_, screen := ctlOnTerminal(t, cmd)
		if got := screen(); !strings.Contains(got, want) || strings.ContainsAny(got, "\x1b\u009b") {
			t.Errorf("%q showed %q, want %s", cmd.Args, got, want)
		}
	}
}

func TestCtlSetRunsATransactionOnceForItsID(t *testing.T) {
	t.Parallel()
	c := newCtl(t, commandStart(t).Addr)
	for range 2 {
		c.prints("", "set", "memcas:txn:7", `{"steps": [{"op": "incr", "key": "pin:n", "initial": 0}]}`)
	}
	c.prints("1", "get", "pin:n")
	if receipt := c.run(0, "get", "memcas:txn:7"); !strings.HasPrefix(receipt, `{"ok":true`) {
		t.Errorf("the receipt is %q", receipt)
	}
}
