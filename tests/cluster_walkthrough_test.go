package tests

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/memcas/memcas/internal/testbed"
)

func TestClusterWalkThrough(t *testing.T) {
	t.Parallel()
	walkThrough(t, "cluster.md")
}

// walkThrough runs every sh block of a page of the docs as one script, on free
// ports. A line that ends in "# prints: TEXT" must print that.
func walkThrough(t *testing.T, name string) {
	page, err := os.ReadFile(filepath.Join(testbed.Root(t), "docs", name))
	if err != nil {
		t.Fatal(err)
	}
	script := "set -ex\n"
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(string(page), -1) {
		script += block[1]
	}
	checks := regexp.MustCompile(`(?m)^(.*?) +# prints: (.*)$`)
	if !checks.MatchString(script) {
		t.Fatal("the page has nothing to check")
	}
	script = checks.ReplaceAllString(script, `test "$$($1)" = '$2'`)
	for _, port := range []string{"7001", "7002", "7003", "11211", "11212", "11213"} {
		script = regexp.MustCompile(`\b`+port+`\b`).ReplaceAllString(script, testbed.FreePort(t))
	}

	cmd := exec.Command(testbed.Need(t, "sh"), "-c", script)
	path := []string{filepath.Dir(testbed.Command(t, "memcas")), filepath.Dir(testbed.Command(t, "memcasctl")), os.Getenv("PATH")}
	cmd.Dir, cmd.Env = t.TempDir(), append(os.Environ(), "PATH="+strings.Join(path, ":"))
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	p := testbed.Start(t, cmd)
	defer func() {
		if t.Failed() {
			_ = syscall.Kill(-p.Pid(), syscall.SIGKILL) // the servers that the script left, if any
		}
	}()
	if code := p.WaitWithin(3 * testbed.Patience); code != 0 {
		t.Errorf("exit code %d", code)
	}
}
