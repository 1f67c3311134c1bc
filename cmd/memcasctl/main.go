// Memcasctl reads, writes and watches the keys of a memcas or memcached server,
// and runs commands under its locks.
//
// Run "memcasctl --help" for the commands, and see docs/memcasctl.md.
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

	"github.com/memcas/memcas/client"
	"github.com/memcas/memcas/internal/cli"
	"github.com/memcas/memcas/internal/clientflags"
	"github.com/memcas/memcas/internal/version"
	"github.com/memcas/memcas/store"
)

var commands = []command{
	getCommand, setCommand, addCommand, casCommand, incrCommand, decrCommand, deleteCommand,
	listCommand, inspectCommand, watchCommand, statsCommand, topCommand, lockCommand, locksCommand,
	txnCommand, queueCommand, clusterCommand, backupCommand, restoreCommand,
}

// A command is one subcommand.
type command struct {
	name     string
	args     string // as shown in the help
	min, max int    // the number of arguments
	keys     int    // how many of them, from the first, may be quoted as list shows a key
	summary  string
	examples string // lines, each without the leading "memcasctl "

	// setup declares the command's own flags, and returns what runs once they are parsed.
	setup func(*pflag.FlagSet) action
}

// An action's context ends at SIGINT or SIGTERM. Its error decides the exit code.
type action func(ctx context.Context, s *session, args []string) error

// A session is what every command has to work with.
type session struct {
	output
	options client.Options
	client  *client.Client // connects on first use
}

const help = `memcasctl works with the keys and locks of a memcas or memcached server.

Usage:
  memcasctl [flags] COMMAND [flags] [ARGUMENTS]

Commands:
%s
Examples:
  memcasctl set pin:stock 100
  memcasctl --server 10.0.0.5:11211 decr pin:stock
  memcasctl --json inspect pin:backup
  memcasctl lock backup -- ./backup.sh
  memcasctl lock --help

Flags:
%s
Exit codes:
  0  done
  1  the answer is no: absent, present, changed, out of range, locked, empty or full
  2  a wrong flag or argument
  3  a failure: the server is unreachable, or refused
  4  a write was sent, and may or may not take effect
`

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	err := run(ctx, os.Args[1:])
	stop()
	if err != nil {
		cli.Complain("memcasctl", err.Error())
	}
	os.Exit(exitCodeOf(err))
}

func run(ctx context.Context, args []string) (err error) {
	s := new(session)
	common := cli.NewFlagSet()
	connection := clientflags.Add(common)
	common.BoolVar(&s.json, "json", false, "print one JSON object on each line")
	wantsVersion := common.BoolP("version", "V", false, "print the version")
	wantsHelp := common.BoolP("help", "h", false, "print this help")
	common.SetInterspersed(false)
	if err := cli.Parse(common, args, nil); err != nil {
		return usageError("%v (see memcasctl --help)", err)
	}
	args = common.Args()
	if len(args) > 0 && args[0] == "help" {
		args = args[1:]
		*wantsHelp = true
	}
	switch {
	case *wantsVersion:
		return s.printf("memcasctl %s\n", version.String())
	case len(args) == 0 && *wantsHelp:
		return s.printf(help, summaries(), cli.Usages(common))
	case len(args) == 0:
		return usageError("no command (see memcasctl --help)")
	}

	i := slices.IndexFunc(commands, func(c command) bool { return c.name == args[0] })
	if i < 0 {
		return usageError("unknown command %q (see memcasctl --help)", args[0])
	}
	c, flags := commands[i], cli.NewFlagSet()
	act := c.setup(flags)
	flags.AddFlagSet(common)
	if err := cli.Parse(flags, args[1:], nil); err != nil {
		return usageError("%v (see memcasctl %s --help)", err, c.name)
	}
	if *wantsHelp {
		return s.printf("%s.\n\nUsage:\n  memcasctl %s [flags] %s\n\nExamples:\n  memcasctl %s\n\nFlags:\n%s", c.summary, c.name, c.args,
			strings.ReplaceAll(c.examples, "\n", "\n  memcasctl "), cli.Usages(flags))
	}
	if flags.NArg() < c.min || flags.NArg() > c.max {
		return usageError("usage: memcasctl %s [flags] %s", c.name, c.args)
	}

	s.options, err = connection.Options()
	if err != nil {
		return usageError("%v", err)
	}
	s.options.AnyKey = true
	s.client, err = client.New(s.options)
	if err != nil {
		return err
	}
	defer s.client.Close()
	args = flags.Args()
	for i := range min(c.keys, len(args)) {
		args[i] = cli.Undisplay(args[i])
	}
	return act(ctx, s, args)
}

func summaries() string {
	var b strings.Builder
	for _, c := range commands {
		fmt.Fprintf(&b, "  %-9s%s\n", c.name, c.summary)
	}
	return b.String()
}

const (
	exitNo      = 1
	exitUsage   = 2
	exitFailure = 3
	exitUnknown = 4
)

// An exitError chooses its exit code. With no message, nothing is printed.
type exitError struct {
	code    int
	message string
}

func (e exitError) Error() string { return e.message }

func usageError(format string, args ...any) error {
	return exitError{exitUsage, fmt.Sprintf(format, args...)}
}

func exitCodeOf(err error) int {
	is := func(targets ...error) bool {
		return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
	}
	exit, chosen := errors.AsType[exitError](err)
	switch {
	case err == nil:
		return 0
	case chosen:
		return exit.code
	case is(client.ErrOutcomeUnknown, store.ErrUnknown):
		return exitUnknown
	case is(client.ErrInvalid):
		return exitUsage
	case is(client.ErrCacheMiss, client.ErrNotStored, client.ErrCASConflict, client.ErrOutOfRange,
		client.ErrEmpty, client.ErrFull, client.ErrLimited):
		return exitNo
	}
	return exitFailure
}
