package bench_test

import (
	"context"
	"fmt"
	"log"
	"strings"
	"time"

	"github.com/memcas/memcas/bench"
	"github.com/memcas/memcas/server"
	"github.com/memcas/memcas/store"
)

// serve starts a server to measure.
func serve() (target bench.Target, stop func()) {
	st, err := store.New(store.Options{})
	if err != nil {
		log.Fatal(err)
	}
	srv := server.New(st, server.Config{})
	addrs, err := srv.Listen("127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	return bench.Target{Addrs: []string{addrs[0].String()}}, func() {
		_ = srv.Shutdown(context.Background())
		_ = st.Close()
	}
}

// Eight connections race to raise one counter, and the final count is checked.
func ExampleRun() {
	target, stop := serve()
	defer stop()

	load := bench.DefaultLoad()
	load.Workload, load.Keys, load.Conns = bench.CAS, 1, 8
	load.Warmup, load.Duration = 0, 100*time.Millisecond
	report, err := bench.Run(context.Background(), target, load)
	if err != nil {
		log.Fatal(err) // wraps bench.ErrWrong if an update was lost
	}
	fmt.Println(report.Workload, "lost nothing")
	// Output: cas lost nothing
}

func ExampleReplay() {
	target, stop := serve()
	defer stop()

	trace, err := bench.ReadTrace(strings.NewReader("home 2000\nlogo 500\nhome 2000\nhome 2000\n"))
	if err != nil {
		log.Fatal(err)
	}
	misses, err := bench.Replay(context.Background(), target, bench.DefaultLoad(), trace)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(misses.Misses, "of", misses.Requests)
	// Output: 2 of 4
}
