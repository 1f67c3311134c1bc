// Package testbed gives tests real parts to work with: this module's commands,
// outside programs, ports, raw connections and certificates.
//
// Helpers fail the test that they are given and clean up when it ends, so call
// them from the test's own goroutine. A package that runs this module's
// commands needs a TestMain that calls [Main].
//
// These environment variables steer a run:
//
//	CI                a missing outside program fails a test, instead of skipping it
//	MEMCAS_LONG       a duration: how long each long test runs
//	MEMCAS_MEMCACHED  the memcached to compare with, instead of the one on PATH
package testbed

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/memcas/memcas/internal/ports"
)

// Patience bounds every wait for something that should happen at once. It is
// long so that tests hold on a loaded machine.
const Patience = 20 * time.Second

// Need returns the path of an outside program, or calls [Missing].
func Need(t testing.TB, program string) string {
	t.Helper()
	path, err := exec.LookPath(program)
	if err != nil {
		Missing(t, err.Error())
	}
	return path
}

// Missing skips the test for want of something that is not installed. If CI is
// set it fails the test instead, so that a check cannot silently stop running.
func Missing(t testing.TB, what string) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatalf("CI is set, and this test needs something that is missing: %s", what)
	}
	t.Skipf("missing: %s", what)
}

// Long returns the duration in MEMCAS_LONG, or zero if tests should be short.
func Long() time.Duration {
	value := os.Getenv("MEMCAS_LONG")
	if value == "" {
		return 0
	}
	d, err := time.ParseDuration(value)
	if err != nil {
		panic(fmt.Errorf("MEMCAS_LONG: %w", err))
	}
	return d
}

// Eventually polls until done reports true, and fails the test, naming what it
// waited for, if that takes longer than [Patience].
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited %v for %s", Patience, what)
		}
	}
}

// FreeAddr returns a loopback address whose TCP port is free, and never the same one
// twice. Until the test ends, no test of another package gets it either.
func FreeAddr(t testing.TB) string {
	t.Helper()
	reserved, err := ports.Reserve(1)
	must(t, err)
	t.Cleanup(reserved.Release)
	return reserved.Addrs[0]
}

// FreePort returns the port of a [FreeAddr].
func FreePort(t testing.TB) string {
	t.Helper()
	_, port, err := net.SplitHostPort(FreeAddr(t))
	must(t, err)
	return port
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
