package tests

import (
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/memcas/memcas/internal/testbed"
)

// movingTable maps each example in the first column of a table in
// docs/moving-from-memcached.md to the status beside it.
func movingTable(t *testing.T, heading string) map[string]string {
	page, err := os.ReadFile("../docs/moving-from-memcached.md")
	check(t, err)
	_, section, _ := strings.Cut(string(page), "\n## "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n## ")
	table := map[string]string{}
	for _, row := range regexp.MustCompile("(?m)^\\| `(.*)` \\| (same|differs|ignored|absent) \\|").FindAllStringSubmatch(section, -1) {
		for example := range strings.SplitSeq(row[1], "`, `") {
			table[example] = row[2]
		}
	}
	if len(table) == 0 {
		t.Fatalf("no table under %q", heading)
	}
	return table
}

func TestMovingPageIsRightAboutCommands(t *testing.T) {
	t.Parallel()
	addr := testbed.Memcas(t).Addr
	for command, status := range movingTable(t, "Commands") {
		if command == "quit" || command == "refresh_certs" {
			continue // one has no reply, and the other needs TLS
		}
		// Without arguments, a known command gives some error other than the bare one.
		switch reply := testbed.Dial(t, addr).Ask(command); {
		case status == "absent" && strings.Contains(reply, "ERROR"), status == "ignored" && reply == "OK":
		case (status == "same" || status == "differs") && reply != "ERROR":
		default:
			t.Errorf("%s is listed as %s, and answers %q", command, status, reply)
		}
	}
}

func TestMovingPageIsRightAboutFlags(t *testing.T) {
	t.Parallel()
	for example, status := range movingTable(t, "Flags") {
		args := strings.Fields(example)
		if status == "ignored" {
			s := testbed.Memcas(t, args...)
			s.WaitLog("ignor")
			s.Kill()
			continue
		}
		// -V ends the program once it has read its flags.
		out, err := testbed.MemcasCmd(t, append(args, "-V")...).CombinedOutput()
		if refused := err != nil; refused != (status == "absent") {
			t.Errorf("%s is listed as %s, and gives %q", example, status, out)
		}
	}
}

func TestMovingPageListsEveryFlagOfMemcached(t *testing.T) {
	t.Parallel()
	help := testbed.Run(t, exec.Command(testbed.Need(t, "memcached"), "-h"))
	var listed []string
	for example := range movingTable(t, "Flags") {
		listed = append(listed, example[:2])
	}
	flags := regexp.MustCompile(`(?m)^-\w\b`).FindAllString(help, -1)
	if missing := slices.DeleteFunc(slices.Clone(flags), func(f string) bool { return slices.Contains(listed, f) }); len(flags) == 0 || len(missing) > 0 {
		t.Errorf("of memcached's flags %v, the page lacks %v", flags, missing)
	}
}
