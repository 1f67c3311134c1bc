package tests

import (
	"flag"
	"os"
	"runtime"
	"testing"

	"github.com/memcas/memcas/internal/testbed"
)

func TestMain(m *testing.M) {
	// The parallel tests mostly wait for timeouts. The command line can still change this.
	// The tests that need the most CPU time are not parallel, so that they hold up no cluster.
	_ = flag.Set("test.parallel", "12")
	runtime.GOMAXPROCS(runtime.GOMAXPROCS(0) + driverWithLoops.loops) // see server.Config.Loops
	os.Exit(testbed.Main(m))
}
