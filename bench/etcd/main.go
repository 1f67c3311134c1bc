// Etcd measures three memcas nodes beside three etcd nodes, all on loopback and
// syncing to the same disk. It is a module of its own, so that users of memcas do
// not download etcd's client.
//
//	go build -o /tmp/memcas ./cmd/memcas && go run -C bench/etcd . -memcas /tmp/memcas
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"slices"
	"sync"
	"syscall"
	"text/tabwriter"
	"time"
)

// A step is one client's unit of work.
type step func(context.Context) error

// A system makes the clients of each workload. Client i talks to node i mod 3.
type system interface {
	write(i int) (step, error)
	count(i int) (step, error)
	lock(i int) (step, error)
	counter(context.Context) (int, error)
}

type figure struct {
	done int
	rate float64
	p99  time.Duration
}

func main() {
	memcas := flag.String("memcas", "memcas", "the memcas `program`")
	etcd := flag.String("etcd", "etcd", "the etcd `program`")
	dir := flag.String("dir", ".", "a `folder` on the disk to measure; temporary data goes under it")
	length := flag.Duration("time", 2*time.Second, "the length of one trial")
	rounds := flag.Int("rounds", 3, "the `number` of trials, of which the median is shown")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := run(ctx, *memcas, *etcd, *dir, *length, max(*rounds, 1)); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, memcasPath, etcdPath, dir string, length time.Duration, rounds int) error {
	nodes, err := newProcesses(dir)
	if err != nil {
		return err
	}
	defer nodes.stop()
	ours, err := startMemcas(ctx, nodes, memcasPath)
	if err != nil {
		return fmt.Errorf("memcas: %w", err)
	}
	theirs, err := startEtcd(ctx, nodes, etcdPath)
	if err != nil {
		return fmt.Errorf("etcd: %w", err)
	}

	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	defer table.Flush()
	fmt.Fprintln(table, "work\tclients\tmemcas/s\tp99\tetcd/s\tp99\tratio")
	for _, w := range []struct {
		name    string
		clients int
		client  func(system, int) (step, error)
		counted bool
	}{
		{name: "writes on separate keys", clients: 64, client: system.write},
		{name: "updates of one counter", clients: 64, client: system.count, counted: true},
		{name: "hand-overs of one mutex", clients: 16, client: system.lock},
	} {
		var trials [2][]figure
		for range rounds {
			for i, s := range []system{ours, theirs} {
				before, beforeErr := s.counter(ctx)
				f, err := measure(ctx, w.clients, length, func(i int) (step, error) { return w.client(s, i) })
				after, afterErr := s.counter(ctx)
				if err := errors.Join(beforeErr, err, afterErr); err != nil {
					return fmt.Errorf("%s: %w", w.name, err)
				}
				if w.counted && after-before != f.done {
					return fmt.Errorf("%d updates raised the counter by %d", f.done, after-before)
				}
				trials[i] = append(trials[i], f)
			}
		}
		a, b := median(trials[0]), median(trials[1])
		fmt.Fprintf(table, "%s\t%d\t%.0f\t%v\t%.0f\t%v\t%.1f\n", w.name, w.clients, a.rate, a.p99, b.rate, b.p99, a.rate/b.rate)
	}
	f, err := measure(ctx, 64, length, ours.take)
	if err != nil {
		return fmt.Errorf("stock: %w", err)
	}
	fmt.Fprintf(table, "takes from one Stock\t64\t%.0f\t%v\t\t\t\n", f.rate, f.p99)
	return nil
}

// measure has each client repeat its step for the length of a trial, and finish the last.
func measure(ctx context.Context, clients int, length time.Duration, client func(int) (step, error)) (figure, error) {
	steps, errs, took := make([]step, clients), make([]error, clients), make([][]time.Duration, clients)
	for i := range steps {
		if steps[i], errs[i] = client(i); errs[i] != nil {
			return figure{}, errs[i]
		}
	}
	ctx, cancel := context.WithTimeout(ctx, length+time.Minute)
	defer cancel()
	var wg sync.WaitGroup
	began := time.Now()
	for i, step := range steps {
		wg.Go(func() {
			for start := time.Now(); errs[i] == nil && start.Sub(began) < length; start = time.Now() {
				errs[i] = step(ctx)
				took[i] = append(took[i], time.Since(start))
			}
		})
	}
	wg.Wait()
	elapsed, all := time.Since(began), slices.Concat(took...)
	if len(all) == 0 {
		return figure{}, errors.New("the trial is too short")
	}
	slices.Sort(all)
	return figure{len(all), float64(len(all)) / elapsed.Seconds(), all[len(all)*99/100].Round(100 * time.Microsecond)}, cmp.Or(errs...)
}

func median(trials []figure) figure {
	slices.SortFunc(trials, func(a, b figure) int { return cmp.Compare(a.rate, b.rate) })
	return trials[len(trials)/2]
}
