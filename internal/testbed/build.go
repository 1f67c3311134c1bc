package testbed

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

var (
	binDir string   // set by Main
	builds sync.Map // from a package's path to its func() (string, error)
)

// Main runs a package's tests and then removes what [Build] made.
//
//	func TestMain(m *testing.M) { os.Exit(testbed.Main(m)) }
func Main(m *testing.M) int {
	dir, err := os.MkdirTemp("", "memcas-testbed-")
	if err != nil {
		panic(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	binDir = dir
	return m.Run()
}

var moduleRoot = sync.OnceValues(func() (string, error) {
	out, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return "", fmt.Errorf("go env GOMOD: %w", err)
	}
	return filepath.Dir(strings.TrimSpace(string(out))), nil
})

// Root returns the folder that holds go.mod.
func Root(t testing.TB) string {
	t.Helper()
	root, err := moduleRoot()
	must(t, err)
	return root
}

// Command returns the path of memcas, memcasctl or memcas-bench. See [Build].
func Command(t testing.TB, name string) string {
	t.Helper()
	return Build(t, "./cmd/"+name)
}

// Build compiles a main package, named from the module's root, once per test
// run, and returns the program's path. The build is a plain one even under
// -race, so that time and memory are those that users see.
func Build(t testing.TB, pkg string) string {
	t.Helper()
	if binDir == "" {
		t.Fatal("this package's TestMain must call testbed.Main")
	}
	root := Root(t)
	once, _ := builds.LoadOrStore(pkg, sync.OnceValues(func() (string, error) { return build(root, pkg) }))
	path, err := once.(func() (string, error))()
	must(t, err)
	return path
}

func build(root, pkg string) (string, error) {
	if err := noticeSources(root); err != nil {
		return "", err
	}
	path := filepath.Join(binDir, filepath.FromSlash(pkg), filepath.Base(pkg))
	cmd := exec.Command("go", "build", "-o", path, pkg)
	cmd.Dir = root
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("go build %s: %w\n%s", pkg, err, out)
	}
	return path, nil
}

// noticeSources reads every folder of the module. go test keys its cache on
// what the test itself opened, and would otherwise report an old result after a
// command's source has changed.
func noticeSources(root string) error {
	return filepath.WalkDir(root, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Name() == ".git" && entry.IsDir() {
			return fs.SkipDir
		}
		return err
	})
}
