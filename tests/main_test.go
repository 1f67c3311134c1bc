package tests

import (
	"flag"
	"os"
	"testing"

	"github.com/memcas/memcas/internal/testbed"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "8") // The parallel tests mostly wait for timeouts. The command line can still change this.
	os.Exit(testbed.Main(m))
}
