package server_test

import (
	"flag"
	"fmt"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/memcas/memcas/internal/testbed"
	"github.com/memcas/memcas/server"
	"github.com/memcas/memcas/server/servertest"
	"github.com/memcas/memcas/store"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "6") // The parallel tests mostly wait for timeouts. The command line can still change this.
	goleak.VerifyTestMain(m)
}

// A fixture is a running server.
type fixture struct {
	*servertest.Server
	t *testing.T
}

// onBothDrivers runs test against a fresh server on each driver.
func onBothDrivers(t *testing.T, cfg server.Config, test func(t *testing.T, f fixture)) {
	t.Helper()
	for name, loops := range map[string]int{"plain": 0, "loop": 2} {
		t.Run(name, func(t *testing.T) {
			cfg.Loops = loops
			test(t, start(t, cfg))
		})
	}
}

func start(t *testing.T, cfg server.Config) fixture {
	t.Helper()
	return fixture{servertest.StartWith(t, store.Options{}, cfg), t}
}

func (f fixture) dial() *testbed.Conn { return testbed.Dial(f.t, f.Addr) }

func (f fixture) stat(name string) uint64 {
	f.t.Helper()
	for _, stat := range f.Server.Server.Stats() {
		if stat.Name == name {
			return stat.Value
		}
	}
	f.t.Fatalf("no statistic is called %s", name)
	return 0
}

// await returns once the statistic has the given value.
func (f fixture) await(name string, want uint64) {
	f.t.Helper()
	testbed.Eventually(f.t, fmt.Sprintf("%s to be %d", name, want), func() bool { return f.stat(name) == want })
}

// setLarge stores a value of n bytes under "k", and returns the reply to a get of it.
func (f fixture) setLarge(n int) string {
	const key = "k"
	value := strings.Repeat("0123456789abcdef", n/16)
	c := f.dial()
	defer c.Close()
	c.Send(fmt.Sprintf("set %s 0 0 %d\r\n%s\r\n", key, len(value), value))
	c.Expect("STORED\r\n")
	f.await("buffer_bytes", 0)
	return fmt.Sprintf("VALUE %s 0 %d\r\n%s\r\nEND\r\n", key, len(value), value)
}
