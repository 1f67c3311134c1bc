// Package cli makes the flags of all the commands behave and read alike.
package cli

import (
	"io"
	"strings"

	"github.com/spf13/pflag"
)

// NewFlagSet returns a set that keeps its order, prints nothing, and returns its errors.
func NewFlagSet() *pflag.FlagSet {
	f := pflag.NewFlagSet("", pflag.ContinueOnError)
	f.SortFlags = false
	f.SetOutput(io.Discard)
	return f
}

// Usages returns the table of flags for a help text.
func Usages(f *pflag.FlagSet) string {
	const width, noise = 110, "[=true|false]"
	return strings.ReplaceAll(f.FlagUsagesWrapped(width), noise, strings.Repeat(" ", len(noise)))
}
