package main

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/memcas/memcas/client"
)

// memcasSystem has a client for each worker, so that queueing within one does not help.
type memcasSystem struct{ clients [64]*client.Client }

const value = "a value of thirty-two bytes, too"

func startMemcas(ctx context.Context, p *processes, program string) (*memcasSystem, error) {
	addrs, peers, err := freeAddrs()
	for i := 0; i < nodeCount && err == nil; i++ {
		err = p.start(program, fmt.Sprint("memcas", i), "-l", addrs[i], "--peer-addr", peers[i], "--peers", strings.Join(peers, ","))
	}
	s := new(memcasSystem)
	for i := 0; i < len(s.clients) && err == nil; i++ {
		if s.clients[i], err = client.New(client.Options{Servers: []string{addrs[i%nodeCount]}}); err == nil {
			err = untilReady(ctx, func(ctx context.Context) error {
				return s.clients[i].Set(ctx, client.Item{Key: "pin:counter", Value: []byte("0")}, client.Forever)
			})
		}
	}
	if err != nil {
		return nil, err
	}
	return s, s.clients[0].Stock("stock").Create(ctx, 1<<40)
}

func (s *memcasSystem) write(i int) (step, error) {
	item := client.Item{Key: fmt.Sprint("pin:key", i), Value: []byte(value)}
	return func(ctx context.Context) error { return s.clients[i].Set(ctx, item, client.Forever) }, nil
}

func (s *memcasSystem) count(i int) (step, error) {
	return func(ctx context.Context) error {
		_, err := s.clients[i].Incr(ctx, "pin:counter", 1)
		return err
	}, nil
}

func (s *memcasSystem) counter(ctx context.Context) (int, error) {
	item, err := s.clients[0].Get(ctx, "pin:counter")
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(string(item.Value))
}

func (s *memcasSystem) lock(i int) (step, error) {
	mutex := s.clients[i].Mutex("mutex", 10*time.Second)
	return func(ctx context.Context) error {
		lease, err := mutex.Lock(ctx)
		if err != nil {
			return err
		}
		return lease.Unlock(ctx)
	}, nil
}

func (s *memcasSystem) take(i int) (step, error) {
	stock := s.clients[i].Stock("stock")
	return func(ctx context.Context) error {
		_, err := stock.Take(ctx, 1)
		return err
	}, nil
}
