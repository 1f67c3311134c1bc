// Package textfile reads the small text files that people edit: users, permissions, passwords and certificates.
package textfile

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Read returns the file's bytes, or if it starts with a byte order mark, its text as UTF-8.
func Read(path string) ([]byte, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return Decode(data)
}

// Decode is [Read] for bytes that come from elsewhere, such as standard input.
func Decode(data []byte) ([]byte, error) {
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	return data, err
}

// ReadLines returns a file's lines, without their ends.
func ReadLines(path string) ([]string, error) {
	data, err := Read(path)
	if err != nil {
		return nil, err
	}
	lines := strings.Split(string(data), "\n")
	for i := range lines {
		lines[i] = strings.TrimSuffix(lines[i], "\r")
		if strings.ContainsAny(lines[i], "\r\x00") {
			return nil, fmt.Errorf("%s: line %d: holds a NUL or a lone carriage return; save the file as UTF-8 with LF or CRLF line ends", path, i+1)
		}
	}
	return lines, nil
}

// ReadValue returns the only line of a file that is not blank, such as a password.
func ReadValue(path string) (string, error) {
	lines, err := ReadLines(path)
	if err != nil {
		return "", err
	}
	lines = slices.DeleteFunc(lines, func(line string) bool { return strings.TrimSpace(line) == "" })
	if len(lines) != 1 {
		return "", fmt.Errorf("%s must hold one line of text", path)
	}
	if lines[0] != strings.TrimSpace(lines[0]) {
		return "", fmt.Errorf("the text in %s starts or ends with a space", path)
	}
	return lines[0], nil
}

// A File is what a file's lines meant when it was last read. It is safe for concurrent use.
type File[T any] struct {
	path    string
	parse   func(lines []string) (T, error)
	current atomic.Pointer[T]
}

// Open reads the file at path with parse.
func Open[T any](path string, parse func(lines []string) (T, error)) (*File[T], error) {
	f := &File[T]{path: path, parse: parse}
	if err := f.Reload(); err != nil {
		return nil, err
	}
	return f, nil
}

// Reload reads the file again. After an error the earlier contents stay.
func (f *File[T]) Reload() error {
	lines, err := ReadLines(f.path)
	if err != nil {
		return err
	}
	contents, err := f.parse(lines)
	if err != nil {
		return fmt.Errorf("%s: %w", f.path, err)
	}
	f.current.Store(&contents)
	return nil
}

// Contents returns the result of the last read that succeeded.
func (f *File[T]) Contents() T { return *f.current.Load() }
