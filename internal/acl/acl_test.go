package acl

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/memcas/memcas/internal/textfile"
	"github.com/memcas/memcas/server"
)

func write(t *testing.T, path, text string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

const sample = "# who may do what\nshop write pin:shop/ shop:*  # its own\n\nshop\tread prices: a,b*\nreports read *\nops flush Limits"

func TestRules(t *testing.T) {
	for name, text := range map[string]string{"LF": sample, "BOM and CRLF": "\ufeff" + strings.ReplaceAll(sample, "\n", "\r\n") + "\r\n"} {
		path := filepath.Join(t.TempDir(), "acl")
		write(t, path, text)
		f, err := textfile.Open(path, Parse)
		if err != nil {
			t.Fatal(err)
		}
		for _, c := range []struct {
			user  string
			right server.Right
			key   string
			want  bool
		}{
			{"shop", server.Write, "pin:shop/a", true},
			{"shop", server.Read, "shop:a", true},
			{"shop", server.Write, "pin:shop", false},
			{"shop", server.Read, "prices:a", true},
			{"shop", server.Read, "a,bc", true},
			{"shop", server.Write, "prices:a", false},
			{"shop", server.Write, "its", false},
			{"shop", server.Flush, "", false},
			{"reports", server.Read, "anything", true},
			{"reports", server.Write, "anything", false},
			{"ops", server.Limits, "", true},
			{"ops", server.Shutdown, "", false},
			{"ops", server.Read, "a", false},
			{"stranger", server.Read, "a", false},
		} {
			if got := f.Contents().Allows(c.user, c.right, []byte(c.key)); got != c.want {
				t.Errorf("%s: %s %v %q gave %v", name, c.user, c.right, c.key, got)
			}
		}
	}
}

func TestABrokenFileNamesItsLineAndKeepsTheRules(t *testing.T) {
	path := filepath.Join(t.TempDir(), "acl")
	write(t, path, sample)
	f, err := textfile.Open(path, Parse)
	if err != nil {
		t.Fatal(err)
	}
	for line, want := range map[string]string{
		"shop":                  "a user and a right",
		"shop wirte a":          `"wirte" is not a right`,
		"shop write":            "needs key prefixes",
		"shop read write a":     "line of its own",
		"shop flush write a":    "line of its own",
		"shop write a*b":        "only end a prefix",
		"shop write a, b":       "only spaces",
		"shop write a,b":        "only spaces",
		"shop:secret write a":   "one user's name",
		"shop,blog write a":     "one user's name",
		`shop write "a"`:        "no quotes",
		"shop write a\rb read ": "carriage return",
	} {
		write(t, path, "other read *\n"+line)
		if err := f.Reload(); err == nil || !strings.Contains(err.Error(), "line 2: ") || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v", line, err)
		}
	}
	if !f.Contents().Allows("shop", server.Write, []byte("shop:a")) || f.Contents().Allows("other", server.Read, []byte("a")) {
		t.Error("a broken file changed the rules")
	}
}
