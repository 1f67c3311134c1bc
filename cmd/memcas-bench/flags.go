package main

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/memcas/memcas/bench"
	"github.com/memcas/memcas/internal/clientflags"
	"github.com/memcas/memcas/protocol"
)

// addTargetFlags returns what reads the flags once they are parsed.
func addTargetFlags(flags *pflag.FlagSet) func() (bench.Target, error) {
	connection := clientflags.Add(flags)
	timeout := flags.Duration("timeout", bench.DefaultTimeout, "how long a server may stay silent")
	return func() (bench.Target, error) {
		o, err := connection.Options()
		return bench.Target{Addrs: o.Servers, TLS: o.TLS, User: o.User, Password: o.Password, Timeout: *timeout}, err
	}
}

func addLoadFlags(flags *pflag.FlagSet, l *bench.Load) {
	flags.StringVarP((*string)(&l.Workload), "workload", "w", string(l.Workload), fmt.Sprintf("`NAME` from %v", bench.Workloads()))
	flags.IntVarP(&l.Conns, "conns", "c", l.Conns, "connections, or goroutines if the workload uses a client library")
	flags.IntVarP(&l.Threads, "threads", "t", l.Threads, "event loops that share the connections")
	flags.IntVar(&l.Pipeline, "pipeline", l.Pipeline, "requests that a connection sends at once")
	flags.BoolVar(&l.Spin, "spin", l.Spin, "poll for replies instead of sleeping; give the load cores of its own")
	flags.Float64Var(&l.Rate, "rate", l.Rate, "operations a second, each timed from when it was due (default: as fast as replies come)")
	flags.DurationVarP(&l.Duration, "duration", "d", l.Duration, "how long to measure")
	flags.DurationVar(&l.Warmup, "warmup", l.Warmup, "how long to run before measuring")
	flags.Uint64Var(&l.Seed, "seed", l.Seed, "seed for the order of keys and commands")
	flags.Float64Var(&l.Sets, "sets", l.Sets, "share of requests that are sets")
	flags.Float64Var(&l.Deletes, "deletes", l.Deletes, "share of requests that are deletes")
	flags.IntVar(&l.MultiGet, "multiget", l.MultiGet, "keys in each get")
	flags.IntVar(&l.Keys, "keys", l.Keys, "how many keys; 1 is one hot key")
	flags.Float64Var(&l.Zipf, "zipf", l.Zipf, "`EXPONENT` of the keys' popularity, such as 0.99 (default: uniform)")
	flags.BoolVar(&l.Pinned, "pinned", l.Pinned, "put pin: before the prefix")
	flags.BoolVar(&l.NoFill, "no-fill", l.NoFill, "start with the keys absent")
	flags.IntVar(&l.Waiting, "waiting", l.Waiting, "messages that wait in the queue at the start")
	flags.IntVar(&l.Delayed, "delayed", l.Delayed, "messages in the queue that are not due during the run")
}

// addKeyFlags adds the flags that replay shares with the timed commands.
func addKeyFlags(flags *pflag.FlagSet, l *bench.Load, out *output) {
	l.Progress = func(s bench.Sample) { out.progress(fmt.Sprintf("%.1f s  %.0f ops/s", s.Seconds, s.Throughput)) }
	flags.Func("protocol", "`NAME`: text (the default), meta or binary", func(name string) error {
		for syntax := range protocol.BinarySyntax + 1 {
			if syntax.String() == name {
				l.Syntax = syntax
				return nil
			}
		}
		return errors.New("want text, meta or binary")
	})
	flags.StringVar(&l.Prefix, "prefix", l.Prefix, "`TEXT` that starts every key")
	flags.IntVar(&l.KeyLen, "key-length", l.KeyLen, "bytes in a key, with its prefix")
	flags.Func("value-size", fmt.Sprintf("`BYTES` in a value, or a range such as 100-2000 (default %d)", l.ValueSize.Min), rangeFlag(&l.ValueSize, strconv.Atoi))
	flags.Func("ttl", "`DURATION` that items live, or a range such as 10s-5m (default: for ever)", rangeFlag(&l.TTL, time.ParseDuration))
}

func rangeFlag[T ~int | ~int64](r *bench.Range[T], parse func(string) (T, error)) func(string) error {
	return func(s string) error {
		low, high, found := strings.Cut(s, "-")
		if !found {
			high = low
		}
		var lowErr, highErr error
		r.Min, lowErr = parse(low)
		r.Max, highErr = parse(high)
		if lowErr != nil || highErr != nil {
			return errors.New("want a value or LOW-HIGH")
		}
		return nil
	}
}
