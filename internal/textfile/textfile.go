// Package textfile reads the small text files that people edit: users, passwords and certificates.
package textfile

import (
	"os"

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
