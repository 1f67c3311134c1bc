package tests

import (
	"os"
	"testing"

	"github.com/memcas/memcas/internal/testbed"
)

func TestMain(m *testing.M) { os.Exit(testbed.Main(m)) }
