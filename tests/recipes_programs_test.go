package tests

import (
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/memcas/memcas/internal/testbed"
)

const recipeGsonJar = "/usr/share/java/gson.jar"

var recipeLanguages = []string{"python", "java", "php", "go"}

// recipeBlocks returns all code of one language in a Markdown text.
func recipeBlocks(t *testing.T, text, language string) string {
	t.Helper()
	var code strings.Builder
	for _, block := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(text, -1) {
		code.WriteString(block[1])
	}
	if code.Len() == 0 {
		t.Fatalf("the page has no block of %s", language)
	}
	return code.String()
}

// recipePrograms joins the code of docs/recipes.md with the programs in
// testdata/recipes. It returns the command line for each language.
func recipePrograms(t *testing.T) map[string][]string {
	t.Helper()
	for _, jar := range []string{scriptSpyJar, recipeGsonJar} {
		if _, err := os.Stat(jar); err != nil {
			testbed.Missing(t, err.Error())
		}
	}
	dir := t.TempDir()
	in := func(name string) string { return filepath.Join(dir, name) }
	commandMust(t, os.CopyFS(dir, os.DirFS("testdata/recipes")))
	_, section, _ := strings.Cut(commandRead(t, "../docs/recipes.md"), "\n## From other languages\n")
	commandFile(t, in("recipes.py"), recipeBlocks(t, section, "python"))
	commandFile(t, in("Recipes.java"), recipeBlocks(t, section, "java"))
	commandFile(t, in("recipes.php"), recipeBlocks(t, section, "php"))
	commandFile(t, in("shop.go"), commandRead(t, in("shop.go"))+recipeBlocks(t, section, "go"))

	classPath := strings.Join([]string{dir, scriptSpyJar, recipeGsonJar}, ":")
	for _, compiler := range []*testbed.Process{
		testbed.Start(t, exec.Command(testbed.Need(t, "javac"), "-J-XX:TieredStopAtLevel=1", "-cp", classPath, in("Shop.java"))),
		testbed.Start(t, exec.Command("go", "build", "-o", in("shop"), in("shop.go"))),
	} {
		if compiler.WaitWithin(3*time.Minute) != 0 {
			t.Fatal("the code of the page does not compile")
		}
	}
	return map[string][]string{
		"python": {scriptNeeds(t, scriptPython, "-c", "import pymemcache"), in("shop.py")},
		"java":   {testbed.Need(t, "java"), "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", classPath, "Shop"},
		"php":    {scriptNeeds(t, "php", "-r", "new Memcached();"), in("shop.php")},
		"go":     {in("shop")},
	}
}

// A recipeShop runs those programs against three nodes. They all append to one
// journal, so that it has their events in the order in which they happened.
type recipeShop struct {
	t        *testing.T
	cluster  *clusterRig
	programs map[string][]string
	journal  *os.File
	running  []*recipeProcess
}

type recipeProcess struct {
	*testbed.Process
	language, role string
	args           []string
	input          io.Writer
}

// A recipeEvent is a line of the journal, such as "php answer ann sold out".
type recipeEvent struct{ language, kind, subject, outcome string }

// recipeTTL is how long a lock or an order stays with a process that was killed.
const recipeTTL = 2 * time.Second

func newRecipeShop(t *testing.T, programs map[string][]string) *recipeShop {
	t.Helper()
	journal, err := os.OpenFile(filepath.Join(t.TempDir(), "journal"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	commandMust(t, err)
	t.Cleanup(func() { journal.Close() })
	return &recipeShop{t: t, cluster: clusterStart(t), programs: programs, journal: journal}
}

func (s *recipeShop) start(language, role string, args ...string) *recipeProcess {
	p := &recipeProcess{language: language, role: role, args: args}
	s.running = append(s.running, p)
	s.launch(p)
	return p
}

// launch starts p, or starts it again.
func (s *recipeShop) launch(p *recipeProcess) {
	var servers []string
	for _, n := range s.cluster.nodes {
		servers = append(servers, n.addr)
	}
	ttl := strconv.Itoa(int(recipeTTL.Seconds()))
	line := slices.Concat(s.programs[p.language], []string{p.role, strings.Join(servers, ","), ttl}, p.args)
	cmd := exec.Command(line[0], line[1:]...)
	cmd.Stdout = s.journal
	input, err := cmd.StdinPipe()
	commandMust(s.t, err)
	p.Process, p.input = testbed.Start(s.t, cmd), input
}

// events returns the events of one kind, or with "", all of them.
func (s *recipeShop) events(kind string) (events []recipeEvent) {
	for line := range strings.Lines(commandRead(s.t, s.journal.Name())) {
		words := strings.Fields(line)
		if strings.HasSuffix(line, "\n") && len(words) >= 3 && (kind == "" || words[1] == kind) {
			events = append(events, recipeEvent{words[0], words[1], words[2], strings.Join(words[3:], " ")})
		}
	}
	return events
}

// await waits until done reports true. No program may end meanwhile.
func (s *recipeShop) await(what string, done func() bool) {
	s.t.Helper()
	for deadline := time.Now().Add(3 * testbed.Patience); !done(); time.Sleep(20 * time.Millisecond) {
		for _, p := range s.running {
			if p.Exited() {
				s.t.Fatalf("the %s in %s has ended", p.role, p.language)
			}
		}
		if time.Now().After(deadline) {
			events := s.events("")
			s.t.Fatalf("waited in vain for %s; the last events are %v", what, events[max(len(events)-20, 0):])
		}
	}
}

// awaitEachLanguage waits until each language has an event of a kind, not counting the first skip of that kind.
func (s *recipeShop) awaitEachLanguage(kind string, skip int) {
	s.t.Helper()
	for _, language := range recipeLanguages {
		s.await(language+" to say "+kind, func() bool {
			return slices.ContainsFunc(s.events(kind)[skip:], func(e recipeEvent) bool { return e.language == language })
		})
	}
}
