package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/memcas/memcas/cluster"
	"github.com/memcas/memcas/internal/ports"
	"github.com/memcas/memcas/server"
	"github.com/memcas/memcas/store"
)

// nodes is a cluster on this machine. Each node is a copy of this program, so
// that it can really be killed.
type nodes struct {
	dir         string
	reserved    *ports.Reservation
	clientAddrs []string
	peerAddrs   []string
	processes   []*exec.Cmd
}

// startCluster starts three nodes, and waits until all of them can serve.
func startCluster(ctx context.Context) (*nodes, error) {
	reserved, err := ports.Reserve(6)
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "flashsale")
	if err != nil {
		reserved.Release()
		return nil, err
	}
	n := &nodes{dir: dir, reserved: reserved, clientAddrs: reserved.Addrs[:3], peerAddrs: reserved.Addrs[3:]}
	for i := range n.peerAddrs {
		err = errors.Join(err, n.start(i))
	}
	for i := 0; err == nil && i < len(n.peerAddrs); i++ {
		_, err = n.await(ctx, func(s *cluster.Status) bool { return s.Addr == n.peerAddrs[i] && s.Quorum })
	}
	if err != nil {
		n.stop()
		return nil, err
	}
	return n, nil
}

func (n *nodes) start(i int) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	cmd := exec.Command(self, "node", filepath.Join(n.dir, strconv.Itoa(i)), n.clientAddrs[i], n.peerAddrs[i])
	cmd.Args = append(cmd.Args, n.peerAddrs...)
	cmd.Stderr = os.Stderr
	if _, err := cmd.StdinPipe(); err != nil { // The node ends when this pipe closes.
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	n.processes = append(n.processes, cmd)
	return nil
}

// await waits for a node whose status matches, and returns its process.
func (n *nodes) await(ctx context.Context, matches func(*cluster.Status) bool) (*os.Process, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for ; ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
		members, _ := cluster.Admin{Addr: n.peerAddrs[0]}.Members(ctx) // It fails while that node starts.
		for _, member := range members {
			i := slices.Index(n.peerAddrs, member.Addr)
			if i >= 0 && member.Status != nil && matches(member.Status) {
				return n.processes[i].Process, nil
			}
		}
	}
	return nil, fmt.Errorf("waiting for the cluster: %w", ctx.Err())
}

// killLeader ends the leader as kill -9 does.
func (n *nodes) killLeader(ctx context.Context) error {
	leader, err := n.await(ctx, func(s *cluster.Status) bool { return s.Role == "leader" })
	if err != nil {
		return err
	}
	return leader.Kill()
}

func (n *nodes) stop() {
	for _, cmd := range n.processes {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	}
	n.reserved.Release()
	_ = os.RemoveAll(n.dir)
}

// runNode is the whole of one node. Its arguments are those that nodes.start gives.
func runNode(dir, clientAddr, peerAddr string, peers []string) error {
	quiet := slog.New(slog.DiscardHandler)
	node, err := cluster.Open(cluster.Config{Dir: dir, Addr: peerAddr, Peers: peers, Logger: quiet})
	if err != nil {
		return err
	}
	defer node.Close()
	st, err := store.New(store.Options{Pinned: node})
	if err != nil {
		return err
	}
	defer st.Close()
	srv := server.New(st, server.Config{Cluster: node, Logger: quiet})
	if _, err := srv.Listen(clientAddr); err != nil {
		return err
	}
	_, _ = io.Copy(io.Discard, os.Stdin)
	return srv.Shutdown(context.Background())
}
