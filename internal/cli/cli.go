// Package cli makes the flags and messages of all the commands behave and read alike.
package cli

import (
	"fmt"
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

// Parse is [pflag.FlagSet.Parse], but refuses a long flag with one dash, and an empty
// value. That is mostly an unset shell variable, and would silently turn off a login or TLS.
// If not nil, adjust sees each flag as it comes and returns its value.
func Parse(f *pflag.FlagSet, args []string, adjust func(*pflag.Flag, string) string) error {
	for _, arg := range args {
		if arg == "--" {
			break
		}
		// pflag would read -in-memory as -i and -n, and -slow-time as -s.
		name, _, _ := strings.Cut(arg, "=")
		if strings.HasPrefix(name, "-") && f.Lookup(name[1:]) != nil {
			return fmt.Errorf("%s needs two dashes: -%[1]s", name)
		}
	}
	return f.ParseAll(args, func(flag *pflag.Flag, value string) error {
		if adjust != nil {
			value = adjust(flag, value)
		}
		if value == "" {
			name := "--" + flag.Name
			if flag.Shorthand != "" {
				name = "-" + flag.Shorthand + ", " + name
			}
			return fmt.Errorf("%s needs a value that is not empty", name)
		}
		return f.Set(flag.Name, value)
	})
}

// Usages returns the table of flags for a help text.
func Usages(f *pflag.FlagSet) string {
	const width, noise = 110, "[=true|false]"
	return strings.ReplaceAll(f.FlagUsagesWrapped(width), noise, strings.Repeat(" ", len(noise)))
}
