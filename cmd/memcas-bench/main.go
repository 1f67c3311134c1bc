// Memcas-bench puts load on any server that speaks memcached's protocols, checks
// the replies, and compares servers side by side.
//
// Run "memcas-bench --help" for the commands, and see docs/bench.md.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/pflag"

	"github.com/memcas/memcas/bench"
	"github.com/memcas/memcas/internal/cli"
	"github.com/memcas/memcas/internal/version"
)

const (
	exitWrong   = 1
	exitFailure = 2
)

const help = `%s

Usage:
  memcas-bench %s

Examples:
  memcas-bench %s

Flags:
%s
Commands, each with its own --help:
%s
Exit codes:
  0  every reply and count was right
  1  a wrong reply, a lost update or an oversold item
  2  a bad flag, or the run could not be finished
`

func main() {
	stops := []os.Signal{syscall.SIGINT, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) { // as under nohup
		stops = append(stops, syscall.SIGHUP)
	}
	ctx, stop := signal.NotifyContext(context.Background(), stops...)
	context.AfterFunc(ctx, stop) // After the first signal we clean up. A second one ends the process at once.
	err := run(ctx, os.Args[1:])
	if err == nil {
		return
	}
	cli.Complain("memcas-bench", err.Error())
	if errors.Is(err, bench.ErrWrong) {
		os.Exit(exitWrong)
	}
	os.Exit(exitFailure)
}

func run(ctx context.Context, args []string) error {
	c := commands[0]
	if len(args) > 0 && !strings.HasPrefix(args[0], "-") {
		i := slices.IndexFunc(commands, func(c command) bool { return c.name == args[0] })
		if i < 0 {
			return fmt.Errorf("unknown command %q (see memcas-bench --help)", args[0])
		}
		c, args = commands[i], args[1:]
	}

	flags := cli.NewFlagSet()
	out := new(output)
	act := c.setup(flags, out)
	out.addFlags(flags, c.chart)
	wantsVersion := flags.BoolP("version", "V", false, "print the version")
	wantsHelp := flags.BoolP("help", "h", false, "print this help")
	if err := cli.Parse(flags, args, nil); err != nil {
		return fmt.Errorf("%w (see memcas-bench %s --help)", err, c.name)
	}
	switch {
	case *wantsVersion:
		_, err := fmt.Println("memcas-bench", version.String())
		return err
	case *wantsHelp:
		return printHelp(c, flags)
	case flags.NArg() < c.min || flags.NArg() > c.max:
		return fmt.Errorf("usage: memcas-bench %s, but got the arguments %q", c.usage, flags.Args())
	}
	if err := out.check(); err != nil {
		return err
	}

	err := act(ctx, flags.Args())
	out.clearProgress()
	if ctx.Err() != nil && errors.Is(err, context.Canceled) {
		return fmt.Errorf("interrupted: %w", err)
	}
	return err
}

func printHelp(c command, flags *pflag.FlagSet) error {
	var list strings.Builder
	for _, c := range commands {
		fmt.Fprintf(&list, "  %-9s%s\n", c.name, c.summary)
	}
	_, err := fmt.Printf(help, strings.TrimSpace(c.summary+".\n\n"+c.details), c.usage,
		strings.Join(c.examples, "\n  memcas-bench "), cli.Usages(flags), list.String())
	return err
}
