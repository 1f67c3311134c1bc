package tests

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"
)

// This file reads the format that testdata/transcripts/README.md describes.

type transcript struct {
	name        string
	ours, newer bool
	flags       []string
	steps       []transcriptStep
}

type transcriptStep struct {
	where string   // file and line
	conn  string   // empty for the first connection
	verb  string   // ">", "<" or "!"
	lines []string // several only for requests that are sent together
}

var (
	transcriptTitle = regexp.MustCompile(`^== ([^\[]*[^\[ ])(?: \[(.*)\])?$`)
	transcriptLine  = regexp.MustCompile(`^(\d?)([<>!])(?: (.*))?$`)
	transcriptField = regexp.MustCompile(`\{[^{}]+\}`)
)

func transcriptsLoad(t *testing.T) []*transcript {
	files, err := filepath.Glob("testdata/transcripts/*.txt")
	if err != nil || len(files) == 0 {
		t.Fatalf("no transcripts: %v", err)
	}
	var all []*transcript
	for _, file := range files {
		data, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		for i, line := range strings.Split(string(data), "\n") {
			where := fmt.Sprintf("%s:%d", file, i+1)
			if m := transcriptTitle.FindStringSubmatch(line); m != nil {
				all = append(all, transcriptNew(strings.TrimSuffix(filepath.Base(file), ".txt")+"/"+m[1], m[2]))
			} else if m := transcriptLine.FindStringSubmatch(line); m != nil && len(all) > 0 {
				all[len(all)-1].add(transcriptStep{where, m[1], m[2], []string{m[3]}})
			} else if line != "" && line[0] != '#' {
				t.Fatalf("%s: cannot read %q", where, line)
			}
		}
	}
	return all
}

func transcriptNew(name, marks string) *transcript {
	tr := &transcript{name: name}
	for mark := range strings.FieldsSeq(marks) {
		switch mark {
		case "ours":
			tr.ours = true
		case "newer":
			tr.newer = true
		default:
			tr.flags = append(tr.flags, mark)
		}
	}
	return tr
}

func (tr *transcript) add(step transcriptStep) {
	if n := len(tr.steps); n > 0 && step.verb == ">" && tr.steps[n-1].verb == ">" && tr.steps[n-1].conn == step.conn {
		tr.steps[n-1].lines = append(tr.steps[n-1].lines, step.lines...)
		return
	}
	tr.steps = append(tr.steps, step)
}

// transcriptNumbers holds the numbers that replies have given names to.
type transcriptNumbers map[string]uint64

// request returns the bytes that a line stands for.
func (names transcriptNumbers) request(line string) string {
	line, open := strings.CutSuffix(line, `\c`)
	line = transcriptField.ReplaceAllStringFunc(transcriptUnescape(line), func(field string) string {
		field = field[1 : len(field)-1]
		if text, ok := transcriptRepeat(field); ok {
			return text
		}
		return strconv.FormatUint(names.value(field), 10)
	})
	switch {
	case strings.HasPrefix(line, "@"):
		return packetEncode(line)
	case open:
		return line
	}
	return line + "\r\n"
}

// value works out "name", "name+5" or "name-5".
func (names transcriptNumbers) value(field string) uint64 {
	var offset int64
	if i := strings.IndexAny(field, "+-"); i > 0 {
		offset, _ = strconv.ParseInt(field[i:], 10, 64)
		field = field[:i]
	}
	n, ok := names[field]
	if field == "now" {
		n = uint64(time.Now().Unix())
	} else if !ok {
		panic("no reply has named " + field)
	}
	return n + uint64(offset)
}

// match reports whether got fits a reply's line, and learns the names in it.
func (names transcriptNumbers) match(pattern, got string) bool {
	pattern = transcriptUnescape(pattern)
	for {
		at := transcriptField.FindStringIndex(pattern)
		if at == nil {
			return pattern == got
		}
		rest, ok := strings.CutPrefix(got, pattern[:at[0]])
		if ok {
			got, ok = names.matchField(pattern[at[0]+1:at[1]-1], rest)
		}
		if !ok {
			return false
		}
		pattern = pattern[at[1]:]
	}
}

func (names transcriptNumbers) matchField(field, got string) (rest string, ok bool) {
	if field == "..." {
		return "", true
	}
	if text, ok := transcriptRepeat(field); ok {
		return strings.CutPrefix(got, text)
	}
	rest = strings.TrimLeft(got, "0123456789")
	n, err := strconv.ParseUint(got[:len(got)-len(rest)], 10, 64)
	if err != nil {
		return "", false
	}
	if field == "#" {
		return rest, true
	}
	low, high := uint64(1), uint64(math.MaxUint64)
	if _, err := fmt.Sscanf(field, "%d..%d", &low, &high); err == nil {
		return rest, low <= n && n <= high
	}
	name, older, rises := strings.Cut(field, ">")
	if known, ok := names[name]; ok {
		return rest, n == known
	}
	if rises {
		low = names.value(older) + 1
	}
	names[name] = n
	return rest, n >= low
}

// transcriptRepeat works out "text*count".
func transcriptRepeat(field string) (string, bool) {
	text, count, _ := strings.Cut(field, "*")
	n, err := strconv.Atoi(count)
	return strings.Repeat(text, n), err == nil
}

func transcriptUnescape(line string) string {
	text, err := strconv.Unquote(`"` + line + `"`)
	if err != nil {
		panic(fmt.Errorf("%s: %w", line, err))
	}
	return text
}

func TestTranscriptPatternsRejectWhatDiffers(t *testing.T) {
	for _, c := range []struct {
		pattern, got string
		want         bool
	}{
		{"HD", "HD", true}, {"HD", "HD ", false}, {`HD\x20`, "HD ", true},
		{"c{a}", "c7", true}, {"c{a}", "c8", false}, {"c{new}", "c0", false},
		{"c{b>a}", "c8", true}, {"c{b>a}", "c7", false},
		{"t{9..10} k", "t10 k", true}, {"t{9..10}", "t11", false}, {"t{#}", "t-1", false},
		{"{ab*2}", "abab", true}, {"{ab*2}", "ababab", false}, {"ERROR{...}", "ERROR why", true},
	} {
		if got := (transcriptNumbers{"a": 7}).match(c.pattern, c.got); got != c.want {
			t.Errorf("match(%q, %q) = %v", c.pattern, c.got, got)
		}
	}
}
