package tests

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/memcas/memcas/client"
	"github.com/memcas/memcas/internal/testbed"
)

func packagedFile(t *testing.T, name string) string {
	return filepath.Join(testbed.Root(t), "packaging", name)
}

func testRules(t *testing.T, file string) {
	t.Helper()
	testbed.Run(t, exec.Command(testbed.Need(t, "promtool"), "test", "rules", file))
}

func TestAlertRules(t *testing.T) {
	t.Parallel()
	testRules(t, packagedFile(t, "alerts_test.yml"))
	tests := commandRead(t, packagedFile(t, "alerts_test.yml"))
	docs := commandRead(t, filepath.Join(testbed.Root(t), "docs", "monitoring.md"))
	for _, match := range regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(commandRead(t, packagedFile(t, "alerts.yml")), -1) {
		if name := match[1]; !strings.Contains(tests, "alertname: "+name+"\n") || !strings.Contains(docs, "`"+name+"`") {
			t.Errorf("the alert %s lacks a test or a line in the docs", name)
		}
	}
}

// scrape returns the value of each series, named as Prometheus would store it.
func scrape(t *testing.T, s *testbed.Server) map[string]string {
	t.Helper()
	reply, err := http.Get("http://" + commandAddrs(s.Process, "serving metrics")[0] + "/metrics")
	commandMust(t, err)
	defer reply.Body.Close()
	page, err := io.ReadAll(reply.Body)
	commandMust(t, err)
	if strings.Contains(string(page), "secret") {
		t.Errorf("/metrics names a key:\n%s", page)
	}
	values := make(map[string]string)
	for _, m := range regexp.MustCompile(`(?m)^(\w+)(?:\{(.*)\})? (\S+)$`).FindAllStringSubmatch(string(page), -1) {
		values[fmt.Sprintf(`%s{instance="node",%s}`, m[1], m[2])] = m[3]
	}
	return values
}

func runTxn(t *testing.T, c *testbed.Conn, id, body string) {
	t.Helper()
	commandSays(t, c, fmt.Sprintf("set memcas:txn:%s 0 0 %d\r\n%s", id, len(body), body), "STORED")
}

// TestDashboardAndAlertsFitTheMetrics has Prometheus's engine run each query of the
// dashboard on two scrapes of a working node. Each must give a number.
func TestDashboardAndAlertsFitTheMetrics(t *testing.T) {
	t.Parallel()
	certs, self := testbed.NewCerts(t), testbed.FreeAddr(t)
	s := commandStart(t, "--metrics-addr", "127.0.0.1:0", "-D", ":", "--slow-time", "1ns", "--peer-addr", self, "--peers", self,
		"--peer-cert", certs.ServerCert, "--peer-key", certs.ServerKey, "--peer-ca", certs.CA)
	c := testbed.Dial(t, s.Addr)
	testbed.Eventually(t, "a quorum", func() bool { return c.Stats()["cluster_quorum"] == "1" })
	before := scrape(t, s)
	commandSays(t, c, "set pin:secret 0 0 1\r\nv", "STORED")
	commandSays(t, c, "get secret:1", "END")
	runTxn(t, c, "secret", `{"wait":0.01,"steps":[{"op":"add","key":"pin:secret"}]}`)
	after := scrape(t, s)
	for _, name := range []string{"txn_failed_total", "txn_waits_total", "txn_receipts", "wait_seconds_count"} {
		if got := after["memcas_"+name+`{instance="node",}`]; got != "1" {
			t.Errorf("%s is %q, want 1", name, got)
		}
	}

	type object = map[string]any
	var series, checks []object
	for name, value := range after {
		series = append(series, object{"series": name, "values": before[name] + " " + value})
	}
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	commandMust(t, json.Unmarshal([]byte(commandRead(t, packagedFile(t, "dashboard.json"))), &dashboard))
	var queries []string
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, strings.NewReplacer("$instance", "node", "$__rate_interval", "5m").Replace(target.Expr))
		}
	}
	if len(queries) == 0 {
		t.Fatal("the dashboard has no queries")
	}
	// Each metric in the alerts, or in a variable of the dashboard, must exist too.
	for _, file := range []string{"alerts.yml", "dashboard.json"} {
		queries = append(queries, regexp.MustCompile(`memcas_\w+`).FindAllString(commandRead(t, packagedFile(t, file)), -1)...)
	}
	for _, query := range queries {
		checks = append(checks, object{"expr": "count((" + query + ") >= 0) > bool 0", "eval_time": "1m", "exp_samples": []object{{"value": 1}}})
	}
	test, err := json.Marshal(object{"tests": []object{{"interval": "1m", "input_series": series, "promql_expr_test": checks}}})
	commandMust(t, err)
	testRules(t, commandFile(t, filepath.Join(t.TempDir(), "test.yml"), string(test)))
}

// matchesLines checks that text has exactly these lines, with any spaces between their words.
func matchesLines(t *testing.T, text string, patterns ...string) {
	t.Helper()
	pattern := "^" + strings.ReplaceAll(strings.Join(patterns, "\n"), " ", " +") + "\n$"
	if !regexp.MustCompile(pattern).MatchString(text) {
		t.Errorf("got\n%swant\n%s", text, strings.Join(patterns, "\n"))
	}
}

func TestCtlLocksAndLongList(t *testing.T) {
	t.Parallel()
	for name, flags := range map[string][]string{"disk": nil, "memory": {"--in-memory"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := commandStart(t, append(flags, "--pin-prefix", "job/")...)
			c, conn := newCtl(t, s.Addr), testbed.Dial(t, s.Addr)
			app, err := client.New(client.Options{Servers: []string{s.Addr}, Name: "ann\x1b[2J"})
			commandMust(t, err)
			defer app.Close()
			began := time.Now()
			_, err = app.Mutex("go", time.Hour).Lock(t.Context())
			commandMust(t, err)
			unreadable := "job/with a space" + strings.Repeat("x", 200)
			runTxn(t, conn, "1", `{"steps":[
				{"op":"add","key":"job/raw","value":"bob","ttl":600},
				{"op":"add","key":"`+unreadable+`","value":"bob","ttl":600},
				{"op":"add","key":"pin:session","value":"data","ttl":600},
				{"op":"hold","key":"pin:pool","of":5,"by":2,"as":"pin:pool/\n","ttl":600,"holder":"eve=1%\t"},
				{"op":"put","key":"pin:queue"},{"op":"put","key":"pin:queue"}]}`)
			waiting := `{"wait":60,"steps":[{"op":"add","key":"job/raw"}]}`
			testbed.Dial(t, s.Addr).Send(fmt.Sprintf("set memcas:txn:2 0 0 %d\r\n%s\r\n", len(waiting), waiting))
			testbed.Dial(t, s.Addr).Send("ms job/raw 0 ME W60000\r\n\r\n")
			testbed.Eventually(t, "two waiters", func() bool { return conn.Stat("curr_waiters") == 2 })
			time.Sleep(time.Second)
			runTxn(t, conn, "3", `{"steps":[{"op":"touch","key":"job/raw","ttl":600}]}`)

			const age, left = `[1-9]\d?s`, `\d+m\d+s`
			matchesLines(t, c.run(0, "locks"),
				"KEY TYPE HOLDER AMOUNT AGE LEFT WAITERS",
				"job/raw plain bob - "+age+" "+left+" 2",
				unreadable+" plain - - "+age+" "+left+" 0",
				`pin:go lock "ann\\x1b\[2J" - `+age+` \S+ 0`,
				"pin:pool semaphore - 3 - - 0",
				`"pin:pool/\\n" hold "eve=1%\\t" 2 `+age+" "+left+" 0",
				"pin:session plain data - "+age+" "+left+" 0")
			matchesLines(t, c.run(0, "locks", "pin:s"), "KEY .*", "pin:session .*")
			number, _ := c.json("locks", "job/r")["age"].(json.Number)
			if got, _ := number.Float64(); got < 1 || got > time.Since(began).Seconds()+1 {
				t.Errorf("the age of a renewed lock is %v, after %v", got, time.Since(began))
			}
			matchesLines(t, c.run(0, "list", "--long", "pin:q"), "TYPE SIZE TTL DEPTH OLDEST KEY", "queue 10 - 2 "+age+" pin:queue")
			matchesLines(t, c.run(0, "list", "--long", "job/r"), "TYPE .*", "plain 10 "+left+" - - job/raw")
		})
	}
}

func TestCtlTopMergesTheKeysOfAllServers(t *testing.T) {
	t.Parallel()
	var addrs []string
	for _, s := range []*testbed.Server{commandStart(t), commandStart(t), commandStart(t, "-X"), testbed.Memcached(t)} {
		addrs = append(addrs, s.Addr)
	}
	testbed.Command(t, "memcasctl") // The build must not count as waiting.
	var keys string
	both := addrs[0] + "," + addrs[1]
	testbed.Eventually(t, "top to run before the keys grow old", func() bool {
		for _, addr := range addrs {
			c := testbed.Dial(t, addr)
			commandSays(t, c, "set big 0 0 5000\r\n"+strings.Repeat("x", 5000), "STORED")
			commandSays(t, c, "get"+strings.Repeat(" hot\x1b", 100), "END")
		}
		text := newCtl(t, strings.Join(addrs, ",")).run(0, "top", "-i", "10ms", "-c", "1", "--keys", "1")
		_, keys, _ = strings.Cut(text, "\n\n")
		return strings.Count(keys, both) == 2
	})
	matchesLines(t, keys, "HOT KEY REQUESTS/s SERVERS", `"hot\\x1b" \d+ `+both, "", "BIG KEY BYTES/s SERVERS", `big \d+ `+both)
}

func TestCtlCountsByPrefix(t *testing.T) {
	t.Parallel()
	a, b := commandStart(t), testbed.Memcached(t)
	c := newCtl(t, a.Addr+","+b.Addr)
	c.prints("", "stats", "detail", "on")
	conns := []*testbed.Conn{testbed.Dial(t, a.Addr), testbed.Dial(t, b.Addr)}
	for _, conn := range conns {
		commandSays(t, conn, "get idle:1 :empty", "END")
		commandSays(t, conn, "set user:1 0 0 0\r\n", "STORED")
	}
	matchesLines(t, newCtl(t, a.Addr).run(0, "stats", "detail", "dump"),
		"PREFIX get 1 hit 0 set 0 del 0", "PREFIX idle get 1 hit 0 set 0 del 0", "PREFIX user get 0 hit 0 set 1 del 0")

	var prefixes string
	testbed.Eventually(t, "requests between two samples of top", func() bool {
		top := c.start("top", "-i", "200ms", "-c", "1")
		for !top.Exited() {
			commandSays(t, conns[0], "mg user:1", "HD")
			commandSays(t, conns[1], "delete job\x1b:1", "NOT_FOUND")
		}
		_, prefixes, _ = strings.Cut(top.Log(), "\nPREFIX ")
		return strings.Count(prefixes, "\n") >= 3
	})
	rows := slices.Sorted(strings.Lines(strings.TrimLeft(prefixes, " ")))
	matchesLines(t, strings.Join(rows, ""), `"job\\x1b" 0 0.0 0 \d+`, "GET/s HIT% SET/s DEL/s", `user \d+ 100.0 0 0`)

	c.prints("", "stats", "reset")
	c.prints("", "stats", "detail", "dump")
	newCtl(t, a.Addr).fails(2, `no group of statistics called "hotkey"`, "stats", "hotkey")
	c.fails(2, "on, off or dump", "stats", "detail")
}

// The nodes of a cluster all list the same pinned keys.
func TestCtlDeletesAClustersPinnedKeysOnce(t *testing.T) {
	t.Parallel()
	r := clusterStart(t)
	leader, followers := r.roles()
	followers[0].Kill()
	c := newCtl(t, strings.Join([]string{followers[0].addr, followers[1].addr, leader.addr}, ","))
	c.prints("", "set", "pin:lock", "first")
	next := testbed.Dial(t, leader.addr)
	next.Send("ms pin:lock 6 ME W60000\r\nsecond\r\n")
	testbed.Eventually(t, "the waiter", func() bool { return leader.stat(t, "curr_waiters") == "1" })
	c.prints("1\n", "delete", "--prefix", "pin:lock")
	next.Expect("HD\r\n")
	c.prints("second", "get", "pin:lock")
}
