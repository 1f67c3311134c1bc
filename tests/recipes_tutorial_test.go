package tests

import (
	"fmt"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/memcas/memcas/internal/testbed"
)

func TestTutorialCommands(t *testing.T) {
	t.Parallel()
	walkThrough(t, "tutorial.md")
}

// Each of these pages has a Python program that sells one ticket.
func TestPythonSaleWithTheLeaderKilled(t *testing.T) {
	t.Parallel()
	python := scriptNeeds(t, scriptPython, "-c", "import pymemcache")
	for _, page := range []string{"../README.md", "../docs/tutorial.md"} {
		r := clusterStart(t)
		c := newCtl(t, strings.Join([]string{r.nodes[0].addr, r.nodes[1].addr, r.nodes[2].addr}, ","))
		c.prints("", "set", "pin:tickets", "500")
		servers := fmt.Sprintf("[%q, %q, %q]", r.nodes[0].addr, r.nodes[1].addr, r.nodes[2].addr)
		code := regexp.MustCompile(`\["127\.0\.0\.1:11211".*?\]`).ReplaceAllString(recipeBlocks(t, commandRead(t, page), "python"), servers)
		if strings.Contains(code, ":11211\"") {
			t.Fatalf("the program of %s has no list of servers to replace", page)
		}
		leader, _ := r.roles()
		leader.Kill()
		for _, want := range []string{"bought\n", "exists\n"} {
			if got := testbed.Run(t, exec.Command(python, "-c", code)); got != want {
				t.Errorf("the program of %s printed %q, want %q", page, got, want)
			}
		}
		c.prints("499", "get", "pin:tickets")
		c.prints("1\n", "queue", "count", "pin:orders")
	}
}
