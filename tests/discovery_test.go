package tests

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/memcas/memcas/cluster"
	"github.com/memcas/memcas/internal/testbed"
)

// discover reads the reply to "config get cluster" by its length, as clients do.
func discover(t *testing.T, addr string) (version int64, nodes string) {
	t.Helper()
	c := testbed.Dial(t, addr)
	defer c.Close()
	length, err := strconv.Atoi(strings.TrimPrefix(c.Ask("config get cluster"), "CONFIG cluster 0 "))
	check(t, err)
	first, nodes, _ := strings.Cut(c.Next(length), "\n")
	c.Expect("\r\nEND\r\n")
	version, err = strconv.ParseInt(first, 10, 64)
	check(t, err)
	return version, nodes
}

func discoveryEntry(addr string) string {
	host, port, _ := strings.Cut(addr, ":")
	return fmt.Sprint(host, "|", host, "|", port)
}

func TestDiscoveryOfALoneNode(t *testing.T) {
	t.Parallel()
	s := testbed.Memcas(t)
	if _, nodes := discover(t, s.Addr); nodes != discoveryEntry(s.Addr)+"\n" {
		t.Errorf("the nodes are %q", nodes)
	}
	commandSays(t, testbed.Dial(t, s.Addr), "config get other", "ERROR")
	s = testbed.Memcas(t, "--in-memory", "--advertise", "cache.test:7")
	if _, nodes := discover(t, s.Addr); nodes != "cache.test|cache.test|7\n" {
		t.Errorf("with --advertise, the nodes are %q", nodes)
	}
	for _, wrong := range []string{"a|b", "127.0.0.1:1:2"} {
		if p := testbed.Start(t, testbed.MemcasCmd(t, "--advertise", wrong)); p.Wait() == 0 || !strings.Contains(p.Log(), "--advertise") {
			t.Errorf("a bad address gave %q", p.Log())
		}
	}
}

func TestDiscoveryOfACluster(t *testing.T) {
	t.Parallel()
	r := clusterStart(t)
	hasAll := func(nodes string) bool {
		for _, n := range r.nodes {
			if !strings.Contains(nodes, discoveryEntry(n.addr)) {
				return false
			}
		}
		return len(strings.Fields(nodes)) == len(r.nodes)
	}
	var version int64
	for _, n := range r.nodes {
		testbed.Eventually(t, "all nodes in the list", func() bool {
			var nodes string
			version, nodes = discover(t, n.addr)
			return hasAll(nodes)
		})
	}
	// Clients would move cache keys if a node left the list whenever it is down.
	r.nodes[0].Kill()
	if again, nodes := discover(t, r.nodes[2].addr); again != version || !hasAll(nodes) {
		t.Errorf("with a node down, version %d has become %d with %q", version, again, nodes)
	}
}

func TestCtlMakesAndRenewsPeerCertificates(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "certs")
	c := ctl{t, nil}
	load := func(host string) *tls.Config {
		config, err := cluster.LoadTLS(filepath.Join(dir, host+".pem"), filepath.Join(dir, host+".key"), filepath.Join(dir, "ca.pem"))
		check(t, err)
		return config
	}
	c.run(0, "cluster", "certs", "--dir", dir, "node-1.test:7001,127.0.0.1:7002")
	old := load("node-1.test")
	c.run(0, "cluster", "certs", "--dir", dir, "--days", "1", "node-1.test")
	renewed := load("node-1.test").Certificates[0].Leaf
	if !renewed.NotAfter.Before(old.Certificates[0].Leaf.NotAfter) {
		t.Error("the certificate was not replaced")
	}
	for _, host := range []string{"node-1.test", "127.0.0.1"} {
		for _, use := range []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth} {
			_, err := load(host).Certificates[0].Leaf.Verify(x509.VerifyOptions{Roots: old.RootCAs, DNSName: host, KeyUsages: []x509.ExtKeyUsage{use}})
			check(t, err)
		}
		if info, err := os.Stat(filepath.Join(dir, host+".key")); err != nil || info.Mode().Perm() != 0o600 {
			t.Errorf("the key of %s: %v, %v", host, info, err)
		}
	}
	c.fails(2, "not a host name", "cluster", "certs", "--dir", dir, "../node")
	c.fails(2, "name the host", "cluster", "certs", "--dir", dir)
	check(t, os.RemoveAll(filepath.Join(dir, "authority")))
	c.fails(3, "authority", "cluster", "certs", "--dir", dir, "node-1.test")
}
