package testbed

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
)

// SmallVolume returns an empty folder on a file system of its own, with this many
// MiB. It needs Linux with user namespaces, but not root.
func SmallVolume(t testing.TB, mib int) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "volume") //nolint:usetesting // the path must be short enough for a unix socket in it
	must(t, err)
	t.Cleanup(func() { os.Remove(dir) })
	// The mount exists only in this process's namespace, so it ends with the process.
	script := fmt.Sprintf(`mount -t tmpfs -o size=%dm none "$0" && echo mounted && exec sleep 3600`, mib)
	p := Start(t, exec.Command(Need(t, "unshare"), "--map-root-user", "--mount", "sh", "-c", script, dir))
	Eventually(t, "the mount", func() bool { return p.Exited() || strings.Contains(p.Log(), "mounted\n") })
	if p.Exited() {
		Missing(t, "a user namespace that can mount a tmpfs: "+p.Log())
	}
	return fmt.Sprintf("/proc/%d/root%s", p.Pid(), dir)
}

// FillVolume takes all free space of a [SmallVolume] except for leave bytes.
// It returns a function that gives the space back.
func FillVolume(t testing.TB, volume string, leave int64) (release func()) {
	t.Helper()
	file, err := os.CreateTemp(volume, "filler")
	must(t, err)
	defer file.Close()
	zeros := make([]byte, 64<<10)
	var size int64
	for err == nil {
		var n int
		n, err = file.Write(zeros)
		size += int64(n)
	}
	if !errors.Is(err, syscall.ENOSPC) {
		t.Fatal(err)
	}
	must(t, file.Truncate(max(size-leave, 0)))
	return func() { must(t, os.Remove(file.Name())) }
}
