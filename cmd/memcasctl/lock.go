package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"os/exec"
	"time"

	"github.com/spf13/pflag"

	"github.com/memcas/memcas/client"
	"github.com/memcas/memcas/internal/cli"
	"github.com/memcas/memcas/internal/job"
)

const (
	exitLeaseLost = 75 // EX_TEMPFAIL
	exitCannotRun = 126
	exitNotFound  = 127
)

var lockCommand = command{
	name: "lock", args: "NAME -- COMMAND [ARGUMENTS]", min: 2, max: math.MaxInt,
	summary: "Run a command while holding the lock pin:NAME, like flock across machines",
	examples: "lock backup -- ./backup.sh\n" +
		"lock --nonblock -E 0 nightly -- make report    # skip it if another machine is at it\n" +
		"lock --wait 1m deploy -- sh -c 'deploy --fence $MEMCAS_FENCE'",
	setup: func(f *pflag.FlagSet) action {
		l := &lock{flags: f}
		f.DurationVar(&l.lease, "lease", 10*time.Second, "how long the lock stays held after this process dies")
		f.BoolVarP(&l.nonblock, "nonblock", "n", false, "fail at once if the lock is held")
		f.DurationVarP(&l.wait, "wait", "w", 0, "fail if the lock is still held after this long (default never)")
		f.Uint8VarP(&l.conflictCode, "conflict-exit-code", "E", exitNo, "exit `code` for those two failures")
		f.BoolVarP(&l.job.CommandOnly, "close", "o", false, "release when the command ends, without waiting for processes that it started")
		f.DurationVar(&l.job.Grace, "kill-after", 0, "time from SIGTERM to SIGKILL if the lease is lost (default a twentieth of the lease)")
		return l.run
	},
}

type lock struct {
	flags        *pflag.FlagSet
	job          job.Options
	lease, wait  time.Duration
	nonblock     bool
	conflictCode uint8
}

func (l *lock) run(ctx context.Context, s *session, args []string) error {
	// Without the dashes, the command's own flags could be taken for ours.
	if l.flags.ArgsLenAtDash() != 1 {
		return usageError("usage: memcasctl lock [flags] NAME -- COMMAND [ARGUMENTS]")
	}
	if l.wait < 0 || l.job.Grace < 0 {
		return usageError("--wait and --kill-after cannot be negative")
	}
	if !l.flags.Changed("kill-after") {
		l.job.Grace = l.lease / 20 // so that the command is dead before the lock is free
	}
	if _, err := exec.LookPath(args[1]); err != nil { // now, and not after a long wait
		return cannotRun(err)
	}
	lease, err := l.acquire(ctx, s.client, args[0])
	if errors.Is(err, client.ErrNoReply) {
		return exitError{exitUnknown, fmt.Sprintf("the command did not run, but the lock may be held for %v: %v", l.lease, err)}
	}
	if err != nil {
		return err
	}

	cmd := exec.Command(args[1], args[2:]...)
	cmd.Env = append(os.Environ(), "MEMCAS_LOCK="+s.client.Key(args[0]), fmt.Sprint("MEMCAS_FENCE=", lease.Fence()))
	l.job.OnLinger = func() {
		cli.Complain("memcasctl", "keeping the lock for a process that the command left running (see --close)")
	}
	var outcome job.Outcome
	err = context.Cause(ctx)
	if err == nil {
		outcome, err = job.Run(lease.Context(), cmd, l.job)
	}
	if errors.Is(err, client.ErrLeaseLost) {
		// There is nothing to release, and the server may be out of reach.
		return exitError{exitLeaseLost, fmt.Sprintf("lock %q: %v; stopped the command", args[0], err)}
	}
	unlockErr := lease.Unlock(ctx)
	outcome.RelayInterrupt()
	switch {
	case err != nil:
		return cannotRun(err)
	case errors.Is(unlockErr, client.ErrLeaseLost):
		return exitError{exitLeaseLost, unlockErr.Error() + " before the command ended"}
	case unlockErr != nil:
		return exitError{outcome.Code(), unlockErr.Error() + "; the lease will run out"}
	}
	return exitError{code: outcome.Code()}
}

func (l *lock) acquire(ctx context.Context, c *client.Client, name string) (*client.Lease, error) {
	mutex := c.Mutex(name, l.lease)
	// Trying first tells a server that is down from a lock that is held.
	try, cancel := limitWrite(ctx)
	defer cancel()
	lease, err := mutex.TryLock(try)
	if !errors.Is(err, client.ErrLocked) {
		return lease, err
	}
	held := exitError{int(l.conflictCode), err.Error()}
	if held.code == 0 {
		held.message = "" // or cron would mail it
	}
	if l.nonblock {
		return nil, held
	}
	if l.flags.Changed("wait") {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, l.wait)
		defer cancel()
	}
	lease, err = mutex.Lock(ctx)
	if errors.Is(err, context.DeadlineExceeded) && ctx.Err() != nil {
		return nil, held
	}
	return lease, err
}

// cannotRun gives err the exit code that a shell would.
func cannotRun(err error) error {
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return exitError{exitNotFound, err.Error()}
	}
	return exitError{exitCannotRun, err.Error()}
}
