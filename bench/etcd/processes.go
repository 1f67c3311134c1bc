package main

import (
	"context"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"time"
)

const nodeCount = 3

// processes are the servers of a run, and the folder of their data.
type processes struct {
	dir     string
	running []*exec.Cmd
}

func newProcesses(parent string) (*processes, error) {
	dir, err := os.MkdirTemp(parent, "memcas-etcd-")
	return &processes{dir: dir}, err
}

func (p *processes) start(program, name string, args ...string) error {
	cmd := exec.Command(program, append(args, "--data-dir", filepath.Join(p.dir, name))...)
	if err := cmd.Start(); err != nil {
		return err
	}
	p.running = append(p.running, cmd)
	return nil
}

func (p *processes) stop() {
	for _, cmd := range p.running {
		_ = cmd.Process.Kill() // it may have ended
		_ = cmd.Wait()
	}
	os.RemoveAll(p.dir)
}

// freeAddrs returns a client address and a peer address for each node.
func freeAddrs() (clients, peers []string, err error) {
	var addrs []string
	for range 2 * nodeCount {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, nil, err
		}
		defer l.Close()
		addrs = append(addrs, l.Addr().String())
	}
	return addrs[:nodeCount], addrs[nodeCount:], nil
}

// untilReady repeats a first write until the cluster has formed.
func untilReady(ctx context.Context, try step) error {
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	for {
		if err := try(ctx); err == nil || ctx.Err() != nil {
			return err
		}
		time.Sleep(50 * time.Millisecond)
	}
}
