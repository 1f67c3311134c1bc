package bench

import (
	"slices"
	"strings"
	"testing"
)

func TestReadTrace(t *testing.T) {
	want := []request{{0, 10}, {1, noSize}, {0, 0}}
	for _, text := range []string{
		"a 10\nb\na 0\n",
		"\ufeffa 10\r\n\r\nb\r\na 0",
		"  a\t10\n \nb \na,0\n",
		`"a","10"` + "\nb\n,\na,0\n",
		"a;10\nb;\na; 0\n",
		"\xff\xfea\x00 \x001\x000\x00\n\x00b\x00\n\x00a\x00 \x000\x00",
		"\xe9 10\n\xe8\n\xe9 0\n",
	} {
		if trace, err := ReadTrace(strings.NewReader(text)); err != nil || !slices.Equal(trace.requests, want) || trace.keys != 2 {
			t.Errorf("%q gave %+v, %v", text, trace, err)
		}
	}
}

func TestReadTraceNamesTheBadLine(t *testing.T) {
	for text, want := range map[string]string{
		"key,size\na,1\n":                  `line 1: the size "size"`,
		"a 1\n\nb -1\n":                    `line 3: the size "-1"`,
		"a,1\n,2\n":                        `line 2: ",2" has no key`,
		"a 1 2\n":                          `line 1: "a 1 2" has 3 fields`,
		"a\rb\rc\r":                        "line 1: the lines end in a lone CR",
		"a\n\x00\x00\x00\x01":              `line 2: "\x00\x00\x00\x01" is not text`,
		"a\n" + strings.Repeat("x", 1<<17): "line 2: ",
		"\n\n":                             "no requests",
	} {
		if _, err := ReadTrace(strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.20q gave %v, want %q", text, err, want)
		}
	}
}
