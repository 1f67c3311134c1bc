package kubernetes

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/memcas/memcas/internal/testbed"
)

// A sandbox stands in for a container engine. Each container is a process with a
// network namespace and a root folder of its own, which has only what the image has.
// The test itself runs in new namespaces too, so nothing can reach another machine.
type sandbox struct {
	t     *testing.T
	dir   string
	env   []string // of the image
	user  string   // of the image
	hosts int      // the network namespaces made so far
}

const insideVariable = "MEMCAS_TEST_SANDBOX"

// inSandbox runs the calling test again in new namespaces. There it calls test.
func inSandbox(t *testing.T, test func(*sandbox)) {
	t.Parallel()
	if dir := os.Getenv(insideVariable); dir != "" {
		test(newSandbox(t, dir))
		return
	}
	testbed.Need(t, "ip")
	if os.Geteuid() != 0 {
		testbed.Missing(t, "the rights of root, to make namespaces")
	}
	dir := t.TempDir()
	build := exec.Command("go", "build", "-o", dir, "./cmd/memcas", "./cmd/memcasctl")
	build.Dir, build.Env = "../..", append(os.Environ(), "CGO_ENABLED=0", "GOWORK=off")
	run(t, build)
	inside := exec.Command(testbed.Need(t, "unshare"), "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc",
		os.Args[0], "-test.run=^"+t.Name()+"$")
	inside.Env = append(os.Environ(), insideVariable+"="+dir)
	testbed.Run(t, inside)
}

func newSandbox(t *testing.T, dir string) *sandbox {
	s := &sandbox{t: t, dir: dir}
	dockerfile, err := os.ReadFile("../../Dockerfile")
	must(t, err)
	for _, match := range regexp.MustCompile(`(?m)^ENV (.*)$`).FindAllStringSubmatch(string(dockerfile), -1) {
		s.env = append(s.env, match[1])
	}
	s.user = regexp.MustCompile(`(?m)^USER (.*)$`).FindStringSubmatch(string(dockerfile))[1]
	must(t, syscall.Mount("tmpfs", "/run", "tmpfs", 0, "")) // for the names of network namespaces
	s.ip("link add bridge type bridge", "addr add 10.0.0.1/24 dev bridge", "link set bridge up")
	s.publishNames(nil)
	return s
}

func (s *sandbox) ip(commands ...string) {
	for _, command := range commands {
		run(s.t, exec.Command("ip", strings.Fields(command)...))
	}
}

// run is like testbed.Run, but shows the output only if this very command fails.
func run(t *testing.T, cmd *exec.Cmd) {
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %v\n%s", cmd, err, out)
	}
}

// publishNames stands in for DNS. All containers share one hosts file.
func (s *sandbox) publishNames(addrs map[string]string) {
	var text strings.Builder
	for name, ip := range addrs {
		fmt.Fprintln(&text, ip, name)
	}
	must(s.t, os.WriteFile(filepath.Join(s.dir, "hosts"), []byte(text.String()), 0o644))
}

// volume returns a folder that belongs to the image's user, and makes it if it is new.
func (s *sandbox) volume(name string) string {
	dir := filepath.Join(s.dir, "volumes", name)
	must(s.t, os.MkdirAll(filepath.Join(dir, "lost+found"), 0o755))
	run(s.t, exec.Command("chown", s.user, dir))
	return dir
}

type container struct {
	*testbed.Process
	ip string
}

// start runs a command of the image at a new address. mounts maps paths in the
// container to folders outside.
func (s *sandbox) start(command []string, mounts map[string]string) container {
	s.hosts++
	name, ip := fmt.Sprint("host", s.hosts), fmt.Sprint("10.0.0.", 1+s.hosts)
	s.ip("netns add "+name, fmt.Sprintf("link add %s type veth peer eth0 netns %s", name, name), "link set "+name+" master bridge up",
		"-n "+name+" addr add "+ip+"/24 dev eth0", "-n "+name+" link set eth0 up", "-n "+name+" link set lo up")

	root := filepath.Join(s.dir, name)
	bind := func(inside, outside string) {
		must(s.t, os.MkdirAll(root+inside, 0o755))
		must(s.t, syscall.Mount(outside, root+inside, "", syscall.MS_BIND|syscall.MS_REC, ""))
	}
	bind("/proc", "/proc")
	bind("/dev", "/dev")
	for inside, outside := range mounts {
		bind(inside, outside)
	}
	for inside, file := range map[string]string{"/etc/hosts": "hosts", "/usr/local/bin/" + command[0]: command[0]} {
		must(s.t, os.MkdirAll(filepath.Dir(root+inside), 0o755))
		must(s.t, os.Link(filepath.Join(s.dir, file), root+inside))
	}
	enter := []string{"netns", "exec", name, testbed.Need(s.t, "chroot"), "--userspec=" + s.user, root}
	cmd := exec.Command("ip", append(enter, command...)...)
	cmd.Env = s.env
	return container{testbed.Start(s.t, cmd), ip}
}

// ask sends one request to a container's cache port, and returns the first line of the reply.
func (s *sandbox) ask(c container, request string) string {
	conn := testbed.Dial(s.t, c.ip+":11211")
	defer conn.Close()
	return conn.Ask(request)
}
