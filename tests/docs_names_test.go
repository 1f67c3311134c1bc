package tests

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/memcas/memcas/internal/testbed"
)

// docsPages returns the paths of the README, the changelog and the pages of the manual.
func docsPages(t *testing.T) []string {
	t.Helper()
	root := testbed.Root(t)
	top, err := filepath.Glob(filepath.Join(root, "*.md"))
	check(t, err)
	manual, err := filepath.Glob(filepath.Join(root, "docs", "*.md"))
	check(t, err)
	return append(top, manual...)
}

// docsMatches returns the first group of each match of pattern. It fails the test if there is none.
func docsMatches(t *testing.T, pattern, text string) []string {
	t.Helper()
	var groups []string
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		groups = append(groups, match[1])
	}
	if len(groups) == 0 {
		t.Fatalf("nothing matches %s", pattern)
	}
	return groups
}

func TestDocsNameTestsThatExist(t *testing.T) {
	t.Parallel()
	var sources, docs strings.Builder
	err := filepath.WalkDir(testbed.Root(t), func(path string, _ fs.DirEntry, err error) error {
		if err == nil && strings.HasSuffix(path, "_test.go") {
			sources.WriteString(commandRead(t, path))
		}
		return err
	})
	check(t, err)
	for _, page := range docsPages(t) {
		docs.WriteString(commandRead(t, page))
	}

	tests := docsMatches(t, `(?m)^func ((?:Test|Fuzz)\w+)\(`, sources.String())
	for _, name := range docsMatches(t, `\b((?:Test|Fuzz)[A-Z]\w+)`, docs.String()) {
		if !slices.Contains(tests, name) {
			t.Errorf("the docs name %s, and there is no such test", name)
		}
	}
}

func TestDocsNameSourceFilesThatExist(t *testing.T) {
	t.Parallel()
	root := testbed.Root(t)
	page := commandRead(t, filepath.Join(root, "docs", "architecture.md"))
	for _, file := range docsMatches(t, `([\w/]+\.go)\b`, page) {
		_, err := os.Stat(filepath.Join(root, file))
		if err != nil {
			t.Errorf("architecture.md names a file that is missing: %v", err)
		}
	}
}

func TestDocsLinksLeadSomewhere(t *testing.T) {
	t.Parallel()
	link := regexp.MustCompile(`\]\(([\w./-]*)(?:#([\w-]+))?\)`)
	for _, page := range docsPages(t) {
		for _, match := range link.FindAllStringSubmatch(commandRead(t, page), -1) {
			target, anchor := page, match[2]
			if match[1] != "" {
				target = filepath.Join(filepath.Dir(page), match[1])
			}
			_, err := os.Stat(target)
			if err != nil || anchor != "" && !slices.Contains(docsAnchors(t, target), anchor) {
				t.Errorf("%s has a broken link: %s", filepath.Base(page), match[0])
			}
		}
	}
}

// docsAnchors returns the names by which a link can point to the headings of a page.
func docsAnchors(t *testing.T, page string) []string {
	t.Helper()
	punctuation := regexp.MustCompile(`[^\w -]`)
	anchors := docsMatches(t, `(?m)^#+ (.*)$`, commandRead(t, page))
	for i, heading := range anchors {
		words := punctuation.ReplaceAllString(strings.ToLower(heading), "")
		anchors[i] = strings.ReplaceAll(words, " ", "-")
	}
	return anchors
}

func TestDocsAreAllListedInTheReadme(t *testing.T) {
	t.Parallel()
	root := testbed.Root(t)
	readme := commandRead(t, filepath.Join(root, "README.md"))
	for _, page := range docsPages(t) {
		name, err := filepath.Rel(root, page)
		check(t, err)
		if name != "README.md" && !strings.Contains(readme, "]("+name+")") {
			t.Errorf("the README has no link to %s", name)
		}
	}
}
