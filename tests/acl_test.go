package tests

import (
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/memcas/memcas/client"
	"github.com/memcas/memcas/internal/testbed"
)

const (
	aclRules  = "shop write pin:shop/ shop:\nshop read pin:blog/prices\nblog write pin:blog/ blog:\nops flush limits\n"
	aclDenied = "CLIENT_ERROR access denied"
)

type aclServer struct {
	*testbed.Server
	t     *testing.T
	rules string
}

// startWithACL starts a server whose users all have the password "secret".
func startWithACL(t *testing.T, flags ...string) aclServer {
	t.Parallel()
	dir := t.TempDir()
	users := commandFile(t, filepath.Join(dir, "users"), "shop:secret\nblog:secret\nops:secret\n")
	rules := commandFile(t, filepath.Join(dir, "acl"), aclRules)
	return aclServer{testbed.Memcas(t, append(flags, "-Y", users, "--acl", rules, "-A")...), t, rules}
}

func (s aclServer) as(user string) *testbed.Conn {
	c := testbed.Dial(s.t, s.Addr)
	commandSays(s.t, c, aclSet("login", user+" secret"), "STORED")
	return c
}

func (s aclServer) reload(rules, logged string) {
	commandFile(s.t, s.rules, rules)
	s.Signal(syscall.SIGHUP)
	s.WaitLog(logged)
}

func aclSet(key, value string) string {
	return fmt.Sprintf("set %s 0 0 %d\r\n%s", key, len(value), value)
}

// aclGet returns a key's value, or the first line of a reply that has none.
func aclGet(c *testbed.Conn, key string) string {
	if line := c.Ask("mg " + key + " v"); !strings.HasPrefix(line, "VA") {
		return line
	}
	return c.Line()
}

func TestACLRefusesWhatIsNotGranted(t *testing.T) {
	s := startWithACL(t)
	shop, blog := s.as("shop"), s.as("blog")
	for _, key := range []string{"blog:a", "pin:blog/a", "pin:blog/prices"} {
		commandSays(t, blog, aclSet(key, "7"), "STORED")
	}
	large := strings.Repeat("x", 500<<10)
	refused := []string{"flush_all", "cache_memlimit 32", "pin_memlimit 32", "verbosity 1", "stats reset", "shutdown", "touch pin:blog/prices 1"}
	for _, key := range []string{"blog:a", "pin:blog/a"} {
		for _, form := range []string{
			"get %s", "gets %s shop:a", "gat 1 %s", "touch %s 1", "delete %s", "incr %s 1", "append %s 0 0 1\r\nx",
			"mg %s v", "mg %s W5000", "me %s", "md %s", "ma %s", "ms %s 1 ME W5000\r\nx", "ms %s 1 Y1.1\r\nx",
		} {
			refused = append(refused, fmt.Sprintf(form, key))
		}
		refused = append(refused, aclSet(key, large), aclSet(key, large+large+large))
	}
	for _, request := range refused {
		if got := shop.Ask(request); got != aclDenied {
			t.Errorf("%.40q gave %q", request, got)
		}
	}
	for _, key := range []string{"blog:a", "pin:blog/a"} {
		if got := aclGet(blog, key); got != "7" {
			t.Errorf("%s is now %.40q", key, got)
		}
	}
	shop.Send(aclSet("pin:shop/a", "1") + "\r\ndelete pin:blog/a\r\nget pin:shop/a shop:b blog:a\r\nmg pin:blog/prices v\r\n")
	shop.Expect("STORED\r\n" + aclDenied + "\r\nVALUE pin:shop/a 0 1\r\n1\r\n" + aclDenied + "\r\nVA 1\r\n7\r\n")
	var listed []string
	for line := shop.Ask("lru_crawler mgdump all"); line != "EN"; line = shop.Line() {
		if key, ok := strings.CutPrefix(line, "mg "); ok {
			listed = append(listed, key)
		}
	}
	slices.Sort(listed)
	if !slices.Equal(listed, []string{"pin:blog/prices", "pin:shop/a"}) {
		t.Errorf("the listing is %q", listed)
	}
	commandSays(t, s.as("ops"), "flush_all", "OK")
	if got := shop.Stat("acl_denied"); got != int64(len(refused)+2) {
		t.Errorf("acl_denied is %d after %d refusals", got, len(refused)+2)
	}
	if lines := strings.Count(s.Log(), "access denied"); lines == 0 || lines > 3 {
		t.Errorf("%d refusals are in the log", lines)
	}
}

func TestACLInTheBinaryProtocol(t *testing.T) {
	s := startWithACL(t)
	c := testbed.Dial(t, s.Addr)
	for _, step := range [][2]string{
		{"@sasl_auth key=PLAIN value=\x00shop\x00secret", "@sasl_auth value=Authenticated"},
		{"@setq key=pin:blog/a value=x", "@setq status=0x83 value=access denied"},
		{"@get key=blog:a", "@get status=0x83 value=access denied"},
		{"@flush", "@flush status=0x83 value=access denied"},
		{"@get key=shop:a", "@get status=0x01 value=Not found"},
	} {
		c.Send(packetEncode(step[0]))
		if got := nextReply(t, c, true); got != step[1] {
			t.Errorf("%q gave %q", step[0], got)
		}
	}
}

func TestACLInTransactions(t *testing.T) {
	for _, flags := range [][]string{nil, {"--in-memory"}} {
		t.Run(fmt.Sprint(flags), func(t *testing.T) {
			s := startWithACL(t, flags...)
			shop, blog := s.as("shop"), s.as("blog")
			run := func(c *testbed.Conn, id, steps string) string {
				commandSays(t, c, aclSet("memcas:txn:"+id, `{"steps":[`+steps+`]}`), "STORED")
				return aclGet(c, "memcas:txn:"+id)
			}
			own := `{"op":"set","key":"pin:shop/n","value":"5"},`
			for i, step := range []string{
				`{"op":"get","key":"pin:blog/a"}`,
				`{"op":"delete","key":"pin:blog/prices"}`,
				`{"op":"hold","key":"pin:shop/n","as":"pin:blog/hold","ttl":9}`,
			} {
				if receipt := run(shop, fmt.Sprint(i), own+step); !strings.Contains(receipt, "access denied to key") {
					t.Errorf("%s gave %s", step, receipt)
				}
			}
			if got := aclGet(shop, "pin:shop/n"); got != "EN" {
				t.Errorf("a refused transaction stored %q", got)
			}

			// The same ID is another transaction for another user.
			if got := aclGet(blog, "memcas:txn:0"); got != "EN" {
				t.Errorf("another user read the receipt %s", got)
			}
			if receipt := run(blog, "0", `{"op":"set","key":"pin:blog/a","value":"1"}`); !strings.Contains(receipt, "token") {
				t.Errorf("another user's ID gave %s", receipt)
			}
			commandSays(t, blog, "delete memcas:txn:1", "NOT_FOUND")
			commandSays(t, shop, "ms pin:shop/b 1 Y9.1\r\nx", "HD")
			commandSays(t, blog, "ms pin:blog/a 1 ME Y9.1\r\nx", "NS")
		})
	}
}

func TestACLReloadReachesOpenConnections(t *testing.T) {
	s := startWithACL(t)
	shop, waiter := s.as("shop"), s.as("shop")
	commandSays(t, shop, aclSet("pin:shop/lock", "1"), "STORED")
	waiter.Send(aclSet("memcas:txn:w", `{"wait":60,"steps":[{"op":"add","key":"pin:shop/lock","value":"2"}]}`) + "\r\n")
	testbed.Eventually(t, "a waiter", func() bool { return shop.Stat("curr_waiters") == 1 })

	s.reload("shop write blog:\nshop wirte pin:\n", "line 2")
	commandSays(t, shop, "delete shop:a", "NOT_FOUND")
	commandSays(t, shop, "delete blog:a", aclDenied)

	s.reload("shop write blog:", "reloaded the access rules")
	commandSays(t, shop, "delete shop:a", aclDenied)
	commandSays(t, shop, "delete blog:a", "NOT_FOUND")
	waiter.Expect("SERVER_ERROR not applied: access denied\r\n")
}

func TestACLWithTheGoClient(t *testing.T) {
	s := startWithACL(t)
	c, err := client.New(client.Options{Servers: []string{s.Addr}, User: "shop", Password: "secret"})
	check(t, err)
	defer c.Close()
	if _, err := c.Get(t.Context(), "blog:a"); !errors.Is(err, client.ErrDenied) {
		t.Errorf("a read gave %v", err)
	}
	if _, err := c.Mutex("blog/lock", time.Minute).Lock(t.Context()); !errors.Is(err, client.ErrDenied) {
		t.Errorf("a lock gave %v", err)
	}
	lease, err := c.Mutex("shop/lock", time.Minute).Lock(t.Context())
	check(t, err)
	check(t, lease.Unlock(t.Context()))
}

func TestPHPMemcachedSurvivesARefusal(t *testing.T) {
	s := startWithACL(t)
	php := scriptNeeds(t, "php", "--ri", "memcached")
	testbed.Run(t, exec.Command(php, "testdata/clients/php.php", s.Addr, "denied", "binary", "shop", "secret"))
}
