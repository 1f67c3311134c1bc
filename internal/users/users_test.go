package users

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/memcas/memcas/internal/textfile"
)

func write(t *testing.T, path, text string) string {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	const clean = "ann:s3:c ret\nbob:old\nbob:new\n"
	for name, text := range map[string]string{
		"clean":           clean,
		"CRLF":            strings.ReplaceAll(clean, "\n", "\r\n"),
		"BOM":             "\xef\xbb\xbf" + clean,
		"UTF-16":          "\xff\xfe" + strings.Join(strings.Split(clean, ""), "\x00") + "\x00",
		"no last newline": strings.TrimSuffix(clean, "\n"),
		"CR at the end":   strings.TrimSuffix(clean, "\n") + "\r",
		"blank lines":     "\n \t\n" + strings.ReplaceAll(clean, "\n", "\n\n"),
		"comment":         "#eve:gone\n" + clean,
	} {
		t.Run(name, func(t *testing.T) {
			f, err := textfile.Open(write(t, filepath.Join(t.TempDir(), "users"), text), Parse)
			if err != nil {
				t.Fatal(err)
			}
			for login, want := range map[[2]string]bool{
				{"ann", "s3:c ret"}: true, {"bob", "old"}: true, {"bob", "new"}: true,
				{"ann", "old"}: false, {"ann:s3", "c ret"}: false, {"bob", "ne"}: false,
				{"bob", "new\r"}: false, {"#eve", "gone"}: false, {"", ""}: false,
			} {
				if got := f.Contents().Check([]byte(login[0]), []byte(login[1])); got != want {
					t.Errorf("Check(%q) = %v, want %v", login, got, want)
				}
			}
		})
	}
}

func TestBrokenFileKeepsTheOldUsers(t *testing.T) {
	path := write(t, filepath.Join(t.TempDir(), "users"), "ann:one\n")
	f, err := textfile.Open(path, Parse)
	if err != nil {
		t.Fatal(err)
	}
	for text, want := range map[string]string{
		"":                      "no users",
		"bob:two\n\nhunter2\n":  "line 3: want user:password",
		":hunter2\n":            "line 1: want user:password",
		"bob:\n":                "line 1: the password is empty",
		"bob: hunter2\n":        "line 1: the user or the password starts or ends with a space",
		"bob:hunter2\rcy:two\r": "line 1: holds a NUL or a lone carriage return",
	} {
		write(t, path, text)
		err := f.Reload()
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("Reload of %q: %v; want %q and no password", text, err, want)
		}
		if !f.Contents().Check([]byte("ann"), []byte("one")) || f.Contents().Check([]byte("bob"), []byte("two")) {
			t.Errorf("the users changed after a Reload of %q", text)
		}
	}
}
