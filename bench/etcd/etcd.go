package main

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"
)

// etcdSystem shares one connection to each node, which gRPC multiplexes.
type etcdSystem struct{ clients [nodeCount]*clientv3.Client }

func startEtcd(ctx context.Context, p *processes, program string) (*etcdSystem, error) {
	addrs, peers, err := freeAddrs()
	var members []string
	for i, peer := range peers {
		members = append(members, fmt.Sprintf("etcd%d=http://%s", i, peer))
	}
	for i := 0; i < nodeCount && err == nil; i++ {
		name, url, peerURL := fmt.Sprint("etcd", i), "http://"+addrs[i], "http://"+peers[i]
		err = p.start(program, name, "--name", name, "--initial-cluster", strings.Join(members, ","),
			"--listen-client-urls", url, "--advertise-client-urls", url,
			"--listen-peer-urls", peerURL, "--initial-advertise-peer-urls", peerURL)
	}
	s := new(etcdSystem)
	for i := 0; i < nodeCount && err == nil; i++ {
		if s.clients[i], err = clientv3.New(clientv3.Config{Endpoints: addrs[i : i+1]}); err == nil {
			err = untilReady(ctx, func(ctx context.Context) error {
				_, err := s.clients[i].Put(ctx, "counter", "0")
				return err
			})
		}
	}
	return s, err
}

func (s *etcdSystem) write(i int) (step, error) {
	key := fmt.Sprint("key", i)
	return func(ctx context.Context) error {
		_, err := s.clients[i%nodeCount].Put(ctx, key, value)
		return err
	}, nil
}

// count uses a transaction, since etcd has no increment. One that fails returns
// the present value, which saves the next a read.
func (s *etcdSystem) count(i int) (step, error) {
	var revision int64
	var n int
	return func(ctx context.Context) error {
		for {
			resp, err := s.clients[i%nodeCount].Txn(ctx).
				If(clientv3.Compare(clientv3.ModRevision("counter"), "=", revision)).
				Then(clientv3.OpPut("counter", strconv.Itoa(n+1))).
				Else(clientv3.OpGet("counter")).Commit()
			if err != nil {
				return err
			}
			if resp.Succeeded {
				revision, n = resp.Header.Revision, n+1
				return nil
			}
			kv := resp.Responses[0].GetResponseRange().Kvs[0]
			revision = kv.ModRevision
			if n, err = strconv.Atoi(string(kv.Value)); err != nil {
				return err
			}
		}
	}, nil
}

func (s *etcdSystem) counter(ctx context.Context) (int, error) {
	resp, err := s.clients[0].Get(ctx, "counter")
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(string(resp.Kvs[0].Value))
}

func (s *etcdSystem) lock(i int) (step, error) {
	session, err := concurrency.NewSession(s.clients[i%nodeCount])
	if err != nil {
		return nil, err
	}
	mutex := concurrency.NewMutex(session, "mutex")
	return func(ctx context.Context) error {
		if err := mutex.Lock(ctx); err != nil {
			return err
		}
		return mutex.Unlock(ctx)
	}, nil
}
