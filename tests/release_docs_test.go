package tests

import (
	"fmt"
	"go/parser"
	"go/token"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/memcas/memcas/internal/testbed"
)

const releaseModulePath = "github.com/memcas/memcas"

// releaseUserModule makes a module that depends on this one, as a user's does.
// It takes this one's versions of all else, so that it builds without a network.
func releaseUserModule(t *testing.T) string {
	t.Helper()
	root, dir := testbed.Root(t), t.TempDir()
	for _, name := range []string{"go.mod", "go.sum"} {
		commandFile(t, filepath.Join(dir, name), commandRead(t, filepath.Join(root, name)))
	}
	releaseRun(t, dir, nil, "go", "mod", "edit", "-module=example.com/user",
		"-require="+releaseModulePath+"@v0.0.0", "-replace="+releaseModulePath+"="+root)
	return dir
}

func TestReleaseEmbedsInAnotherModule(t *testing.T) {
	dir := releaseUserModule(t)
	commandFile(t, filepath.Join(dir, "main.go"), commandRead(t, filepath.Join("testdata", "embedder", "main.go")))
	if got := releaseRun(t, dir, nil, "go", "run", "."); got != "42\n" {
		t.Errorf("the program printed %q, want 42", got)
	}
	linked := releaseRun(t, dir, nil, "go", "list", "-deps", ".")
	if heavy := regexp.MustCompile(`.*(raft|bolt|prometheus).*`).FindAllString(linked, -1); heavy != nil || !strings.Contains(linked, "memcas/server\n") {
		t.Errorf("it should link the server and not %q", heavy)
	}
}

// releaseFragmentScope is what a block of the docs may use without declaring it.
const releaseFragmentScope = `package fragment

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"net"
	"net/http"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/memcas/memcas/bench"
	"github.com/memcas/memcas/client"
	"github.com/memcas/memcas/cluster"
	"github.com/memcas/memcas/protocol"
	"github.com/memcas/memcas/server"
	"github.com/memcas/memcas/server/servertest"
	"github.com/memcas/memcas/store"
)

var (
	ctx context.Context
	t   *testing.T
	c   *client.Client
	st  *store.Store
	srv *server.Server
	err error
)
`

// Each Go block must compile, but for names that it leaves unused. One that is a
// whole program must also run, against a server that stands in for the default address.
func TestReleaseDocsCodeWorks(t *testing.T) {
	dir := releaseUserModule(t)
	block := regexp.MustCompile("(?ms)^ *```go *\n(.*?)^ *```")
	defaultAddr := regexp.MustCompile(`"(127\.0\.0\.1|localhost)?:11211"`)

	var programs []string
	fragments := 0
	for _, page := range docsPages(t) {
		text := commandRead(t, page)
		for _, at := range block.FindAllStringSubmatchIndex(text, -1) {
			code, line := text[at[2]:at[3]], 1+strings.Count(text[:at[2]], "\n")
			name := fmt.Sprintf("%s-%d", strings.TrimSuffix(filepath.Base(page), ".md"), line)
			file, err := parser.ParseFile(token.NewFileSet(), "", code, parser.PackageClauseOnly)
			code = fmt.Sprintf("//line %s:%d\n%s", page, line, code)
			if err != nil || file.Name.Name != "main" {
				commandFile(t, filepath.Join(dir, "fragments", name, "code.go"), releaseAsFile(code))
				fragments++
				continue
			}
			addr := testbed.FreeAddr(t) // for a program that serves
			if !strings.Contains(code, `memcas/server"`) {
				addr = commandStart(t).Addr
			}
			commandFile(t, filepath.Join(dir, name, "main.go"), defaultAddr.ReplaceAllString(code, `"`+addr+`"`))
			programs = append(programs, name)
		}
	}
	if fragments+len(programs) == 0 {
		t.Fatal("found no Go code in the docs")
	}

	if fragments > 0 {
		build := exec.Command("go", "build", "-gcflags=-e", "./fragments/...")
		build.Dir = dir
		out, err := build.CombinedOutput()
		if len(out) == 0 {
			commandMust(t, err)
		}
		harmless := regexp.MustCompile(`^# |declared and not used|imported (as \w+ )?and not used`)
		for line := range strings.Lines(string(out)) {
			if !harmless.MatchString(line) {
				t.Error(strings.TrimSpace(line))
			}
		}
	}
	for _, name := range programs {
		t.Run(name, func(t *testing.T) { releaseRun(t, dir, nil, "go", "run", "./"+name) })
	}
}

// releaseAsFile makes a Go file of a file, of declarations or of statements.
func releaseAsFile(code string) string {
	for _, file := range []string{code, releaseFragmentScope + code} {
		if _, err := parser.ParseFile(token.NewFileSet(), "", file, 0); err == nil {
			return file
		}
	}
	return releaseFragmentScope + "func _() error {\n" + code + "return nil\n}\n"
}
