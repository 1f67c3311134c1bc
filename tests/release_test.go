package tests

import (
	"crypto/sha256"
	"debug/elf"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/memcas/memcas/internal/testbed"
	"github.com/memcas/memcas/internal/version"
)

// releaseRun runs a command in dir, with time to compile from an empty cache, and returns its output.
func releaseRun(t *testing.T, dir string, env []string, name string, args ...string) string {
	t.Helper()
	cmd := exec.Command(name, args...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), env...)
	p := testbed.Start(t, cmd)
	if code := p.WaitWithin(8 * time.Minute); code != 0 {
		t.Fatalf("%s: exit code %d", cmd, code)
	}
	return p.Log()
}

// releaseCheckCommands uses the three commands in bin together, away from the checkout.
func releaseCheckCommands(t *testing.T, bin string) {
	t.Helper()
	away := t.TempDir()
	run := func(name string, args ...string) string {
		t.Helper()
		return releaseRun(t, away, nil, filepath.Join(bin, name), args...)
	}
	for _, name := range []string{"memcas", "memcasctl", "memcas-bench"} {
		if got, want := run(name, "-V"), name+" "+version.String()+"\n"; got != want {
			t.Errorf("%s -V: %q, want %q", name, got, want)
		}
		if _, examples, _ := strings.Cut(run(name, "--help"), "Examples"); !strings.Contains(examples, name+" ") {
			t.Errorf("%s --help has no examples", name)
		}
	}

	cmd := exec.Command(filepath.Join(bin, "memcas"), "-p", testbed.FreePort(t))
	cmd.Dir, cmd.Env = away, []string{"HOME=" + away}
	s := commandReady(t, cmd)
	run("memcasctl", "--server", s.Addr, "set", "pin:greeting", "hello")
	if got := run("memcasctl", "--server", s.Addr, "get", "pin:greeting"); got != "hello" {
		t.Errorf("memcasctl get: %q", got)
	}
	run("memcas-bench", "--server", s.Addr, "--duration", "100ms", "--warmup", "0", "--keys", "100")
	if gets := testbed.Dial(t, s.Addr).Stat("cmd_get"); gets < 2 {
		t.Errorf("the server saw %d gets, so none from memcas-bench", gets)
	}
}

func TestReleaseInstallsFromAClone(t *testing.T) {
	git, dir := testbed.Need(t, "git"), t.TempDir()
	// The origin gets the tree as it is now, less what git ignores.
	origin := filepath.Join(dir, "origin")
	env := []string{"GIT_DIR=" + origin, "GIT_WORK_TREE=" + testbed.Root(t), "GIT_CONFIG_GLOBAL=" + os.DevNull}
	releaseRun(t, dir, env, git, "init", "-q")
	releaseRun(t, dir, env, git, "add", "-A")
	releaseRun(t, dir, env, git, "-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-qm", "All")
	releaseRun(t, dir, nil, git, "clone", "-q", "file://"+origin, "clone")

	clone, bin := filepath.Join(dir, "clone"), filepath.Join(dir, "bin")
	releaseRun(t, clone, []string{"GOBIN=" + bin}, "go", "install", "./cmd/...")
	commandMust(t, os.RemoveAll(clone))
	releaseCheckCommands(t, bin)
}

func TestReleaseArchive(t *testing.T) {
	testbed.Need(t, "bash")
	testbed.Need(t, "shasum")
	dist := t.TempDir()
	releaseRun(t, dist, []string{"DIST=" + dist}, filepath.Join(testbed.Root(t), "packaging", "release"), runtime.GOOS+"/"+runtime.GOARCH)

	name := fmt.Sprintf("memcas-%s-%s-%s", version.String(), runtime.GOOS, runtime.GOARCH)
	sum := sha256.Sum256([]byte(commandRead(t, filepath.Join(dist, name+".tar.gz"))))
	if got, want := commandRead(t, filepath.Join(dist, "SHA256SUMS")), fmt.Sprintf("%x  %s.tar.gz\n", sum, name); got != want {
		t.Errorf("SHA256SUMS holds %q, want %q", got, want)
	}
	releaseRun(t, dist, nil, testbed.Need(t, "tar"), "-xzf", name+".tar.gz")
	for _, file := range []string{"LICENSE", "memcas.service", "docs/operations.md"} {
		if _, err := os.Stat(filepath.Join(dist, name, file)); err != nil {
			t.Error(err)
		}
	}
	releaseCheckCommands(t, filepath.Join(dist, name))
}

func TestReleaseSystemdUnit(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("systemd is Linux's")
	}
	analyze := testbed.Need(t, "systemd-analyze")
	unit := commandRead(t, filepath.Join(testbed.Root(t), "packaging", "memcas.service"))
	unit = strings.ReplaceAll(unit, "/usr/local/bin/memcas", testbed.Command(t, "memcas")) // which must exist
	path := commandFile(t, filepath.Join(t.TempDir(), "memcas.service"), unit)
	commandMust(t, os.Chmod(path, 0o644))
	// It exits 0 even for an unknown setting, and may speak of the system's own units.
	if out := testbed.Run(t, exec.Command(analyze, "verify", path)); strings.Contains(out, "memcas.service") {
		t.Errorf("systemd-analyze verify says:\n%s", out)
	}
}

// With no container engine, this follows the Dockerfile's instructions in a folder.
func TestReleaseDockerfile(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("the image is for Linux")
	}
	out := t.TempDir()
	relocate := strings.NewReplacer("/out/", out+"/", "=/data", "="+out+"/data", "=/usr/local/bin", "="+out+"/bin")
	var env, entrypoint []string
	var user, volume string
	for line := range strings.Lines(commandRead(t, filepath.Join(testbed.Root(t), "Dockerfile"))) {
		switch instruction, rest, _ := strings.Cut(relocate.Replace(strings.TrimSpace(line)), " "); instruction {
		case "RUN":
			if rest != "go mod download" {
				releaseRun(t, testbed.Root(t), nil, "sh", "-c", rest)
			}
		case "ENV":
			env = append(env, rest)
		case "ENTRYPOINT":
			commandMust(t, json.Unmarshal([]byte(rest), &entrypoint))
		case "USER":
			user = rest
		case "VOLUME":
			volume = rest
		}
	}
	if user == "" || strings.HasPrefix(user, "0") || strings.HasPrefix(user, "root") {
		t.Errorf("the image's user is %q", user)
	}
	program := filepath.Join(out, "bin", entrypoint[0])
	binary, err := elf.Open(program)
	commandMust(t, err)
	defer binary.Close()
	if binary.Section(".interp") != nil {
		t.Error("the server needs a dynamic loader, which the image lacks")
	}

	for args, everywhere := range map[string]bool{
		"":                          true,
		"memcached -m 32":           true,
		"--memory-limit=32 -c 1024": true,
		"--in-memory":               true,
		"-l 127.0.0.1":              false,
	} {
		cmd := exec.Command(program, append(entrypoint[1:], strings.Fields(args+" -p 0")...)...)
		cmd.Env = env
		s := commandReady(t, cmd)
		host, port, err := net.SplitHostPort(s.Addr)
		if err != nil || net.ParseIP(host).IsUnspecified() != everywhere {
			t.Errorf("with %q it listens on %s", args, s.Addr)
		}
		commandSays(t, testbed.Dial(t, "127.0.0.1:"+port), "set pin:k 0 0 1\r\nv", "STORED")
		s.Kill()
	}
	if files, err := os.ReadDir(out + volume); len(files) == 0 {
		t.Errorf("no pinned keys in the volume %q: %v", volume, err)
	}
}
