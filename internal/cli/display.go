package cli

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"unicode/utf8"
)

// Printable reports whether text is one line that cannot control a terminal.
func Printable(text string) bool {
	return utf8.ValidString(text) && !strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsPrint(r) })
}

// Display returns text as it is if that is one line that cannot be mistaken, and otherwise quoted as in Go.
func Display(text string) string {
	if text == "" || text[0] == '"' || !Printable(text) {
		return strconv.Quote(text)
	}
	return text
}

// Undisplay is the inverse of [Display]. Text that Display cannot have quoted stays as it is.
func Undisplay(shown string) string {
	if text, err := strconv.Unquote(shown); err == nil && text != "" && Display(text) == shown {
		return text
	}
	return shown
}

// Complain writes each line of message to standard error, after the program's name.
func Complain(program, message string) {
	for line := range strings.Lines(message) {
		line = strings.TrimSuffix(line, "\n")
		if !Printable(line) {
			line = strconv.Quote(line)
		}
		fmt.Fprintf(os.Stderr, "%s: %s\n", program, line)
	}
}
