package main

import (
	"encoding/json"
	"fmt"
	"os"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"golang.org/x/term"

	"github.com/memcas/memcas/internal/cli"
)

// output prints results. Keys, values and all else that comes from a server may
// hold a terminal's control codes, so they go through cli.Display or through JSON.
type output struct {
	json bool
}

func (output) isTerminal() bool { return term.IsTerminal(int(os.Stdout.Fd())) }

func (output) printf(format string, args ...any) error {
	_, err := fmt.Printf(format, args...)
	return err
}

// print prints record under --json, and otherwise text, which has its own line ends.
func (o output) print(record any, text string) error {
	if !o.json {
		return o.printf("%s", text)
	}
	line, err := json.Marshal(record)
	if err != nil {
		return err
	}
	// The encoder lets some control characters through, such as U+009B.
	var b strings.Builder
	for _, r := range string(line) {
		if strconv.IsPrint(r) {
			b.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&b, `\u%04x`, unit)
		}
	}
	return o.printf("%s\n", &b)
}

// printWriteResult is print for a write that has taken effect. If the result
// cannot be printed, the exit code must not say that the write was refused.
func (o output) printWriteResult(record any, text string) error {
	if !o.json && text == "" {
		return nil
	}
	if err := o.print(record, text); err != nil {
		return exitError{exitUnknown, "the write took effect, but its result could not be printed: " + err.Error()}
	}
	return nil
}

// displayStart is [cli.Display] for the first limit bytes of text.
func displayStart(text string, limit int) string {
	if len(text) <= limit {
		return cli.Display(text)
	}
	return cli.Display(text[:limit]) + "..."
}

// A keyField is a key in JSON, which has no strings but UTF-8.
type keyField struct {
	Key       string `json:"key,omitempty"`
	KeyBase64 []byte `json:"key_base64,omitempty"`
}

func newKeyField(key string) keyField {
	if utf8.ValidString(key) {
		return keyField{Key: key}
	}
	return keyField{KeyBase64: []byte(key)}
}

// A valueField is the same for a value, which may be empty.
type valueField struct {
	Value       *string `json:"value,omitempty"`
	ValueBase64 []byte  `json:"value_base64,omitempty"`
}

func newValueField(value []byte) valueField {
	if utf8.Valid(value) {
		return valueField{Value: new(string(value))}
	}
	return valueField{ValueBase64: value}
}
