package main

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/spf13/pflag"

	"github.com/memcas/memcas/cluster"
)

// pinnedOptions says where pinned keys are kept.
type pinnedOptions struct {
	inMemory      bool
	node          cluster.Config
	cert, key, ca string
}

func (p *pinnedOptions) addFlags(f *pflag.FlagSet) {
	f.StringVar(&p.node.Dir, "data-dir", "", "`folder` for pinned keys, made at the first write of one (default $STATE_DIRECTORY, or $XDG_STATE_HOME/memcas/PORT)")
	f.BoolVar(&p.inMemory, "in-memory", false, "keep pinned keys in memory only, so that a restart loses them")
	f.StringVar(&p.node.Addr, "peer-addr", "", "`host:port` at which the other nodes of a cluster reach this one")
	f.StringSliceVar(&p.node.Peers, "peers", nil, "peer `addresses` of all nodes, this one too, with commas between")
	f.StringVar(&p.node.Listen, "peer-listen", "", "`host:port` to bind for peers, if not --peer-addr")
	f.StringVar(&p.cert, "peer-cert", "", "this node's certificate for peers, as a PEM `file`; needed beyond loopback")
	f.StringVar(&p.key, "peer-key", "", "`file` with its key, unless that is in the certificate's")
	f.StringVar(&p.ca, "peer-ca", "", "`file` with the authority that signs the peers' certificates")
}

func (p *pinnedOptions) check() error {
	clustered := p.node.Addr != "" || p.node.Listen != "" || len(p.node.Peers) > 0 || p.cert+p.key+p.ca != ""
	for i, peer := range p.node.Peers {
		p.node.Peers[i] = strings.TrimSpace(peer)
	}
	switch {
	case p.inMemory && (clustered || p.node.Dir != ""):
		return errors.New("--in-memory cannot go with --data-dir or a cluster's flags")
	case clustered && (p.node.Addr == "" || len(p.node.Peers) == 0):
		return errors.New("a cluster needs both --peer-addr and --peers")
	case p.cert+p.key+p.ca != "" && (p.cert == "" || p.ca == ""):
		return errors.New("TLS between peers needs both --peer-cert and --peer-ca")
	}
	return nil
}

func (p *pinnedOptions) readSecrets() (err error) {
	if p.cert != "" {
		p.node.TLS, err = cluster.LoadTLS(p.cert, p.key, p.ca)
	}
	return err
}

// loadWait is how long the start waits for the pinned keys to load. After that
// the server starts, and serves cache keys while the load goes on.
const loadWait = 500 * time.Millisecond

// slowStart is how long the data folder may take to open before the log says so.
const slowStart = 2 * time.Second

// openPinned sets up the pinned side of s.store, s.server and s.metrics, before any of them is made.
func (s *service) openPinned() error {
	if s.advertise != "" {
		s.server.Nodes = func() []string { return []string{s.advertise} }
	}
	if s.pinned.inMemory {
		return nil
	}
	config := &s.pinned.node
	config.PinBytes, config.MaxValue, config.PinPrefixes = s.store.PinBytes, s.store.MaxValue, s.store.PinPrefixes
	config.Logger, config.ClientAddr = s.log, s.advertise
	if s.metricsAddr != "" {
		config.OnCommit = s.metrics.TimeCommits()
	}
	node, err := s.startNode()
	if err != nil {
		return explainPinned(err)
	}
	s.onClose(node.Close)
	err = s.awaitLoad(node)
	if err != nil {
		return err
	}
	if status := node.Status(); status.Role == "idle" && !status.Quorum {
		s.log.Warn("pinned writes will be refused; give --data-dir or --in-memory", "err", cmp.Or(s.noDataDir, errors.New(status.Problem)))
	}
	s.store.Pinned, s.server.Cluster = node, node
	if config.Addr != "" {
		s.server.Nodes = node.ClientAddrs
	}
	s.metrics.Collectors = append(s.metrics.Collectors, clusterMetrics(node))
	s.metrics.Health = func() error {
		switch status := node.Status(); {
		case !status.Quorum:
			return errors.New("pinned keys: " + status.Problem)
		case status.Joining: // A rolling restart must not go on to the next node yet.
			return errors.New("pinned keys: this node is still joining the cluster")
		}
		return nil
	}
	if config.TLS != nil {
		s.reloaders = append(s.reloaders, reloader{"peer certificates", func() error {
			secure, err := cluster.LoadTLS(s.pinned.cert, s.pinned.key, s.pinned.ca)
			if err != nil {
				return err
			}
			return node.SetTLS(secure)
		}})
	}
	return nil
}

// startNode waits for [cluster.Start], which waits for the disk. If the disk hangs, a
// signal ends the wait. Nothing that could be lost has been loaded by then.
func (s *service) startNode() (*cluster.Node, error) {
	var node *cluster.Node
	started := make(chan error, 1)
	go func() {
		var err error
		node, err = cluster.Start(s.pinned.node)
		started <- err
	}()
	select {
	case err := <-started:
		return node, err
	case <-time.After(slowStart):
	}
	s.log.Warn("waiting for the data folder, which does not answer", "dir", s.pinned.node.Dir)
	select {
	case err := <-started:
		return node, err
	case sig := <-s.stops:
		return nil, fmt.Errorf("stopped by a signal (%v) while the data folder %s did not answer", sig, s.pinned.node.Dir)
	}
}

// awaitLoad returns the error of a load that fails within loadWait. One that fails later stops the server.
func (s *service) awaitLoad(node *cluster.Node) error {
	loaded := make(chan error, 1)
	go func() { loaded <- explainPinned(node.Wait()) }()
	select {
	case err := <-loaded:
		return err
	case <-time.After(loadWait):
	}
	s.log.Info("serving cache keys while the pinned keys load")
	go func() {
		if err := <-loaded; err != nil {
			s.stop(err)
		}
	}()
	return nil
}

// explainPinned names the flags that an error of the start is about.
func explainPinned(err error) error {
	switch {
	case errors.Is(err, cluster.ErrInUse):
		return fmt.Errorf("%w; give each server a --data-dir of its own", err)
	case errors.Is(err, cluster.ErrSettings):
		return blame("--pin-memory or --pin-prefix", err)
	case errors.Is(err, cluster.ErrConfig):
		return usageError{blame("--peer-* or --peers", err)}
	}
	return err
}

func clusterMetrics(node *cluster.Node) prometheus.CollectorFunc {
	return func(out chan<- prometheus.Metric) {
		s, bit := node.Status(), map[bool]float64{true: 1}
		desc := func(name, help string) *prometheus.Desc {
			return prometheus.NewDesc("memcas_cluster_"+name, help, nil, nil)
		}
		gauge := func(name, help string, value float64) {
			out <- prometheus.MustNewConstMetric(desc(name, help), prometheus.GaugeValue, value)
		}
		gauge("leader", "1 if this node is the leader.", bit[s.Role == "leader"])
		gauge("quorum", "1 if this node can serve pinned keys.", bit[s.Quorum])
		gauge("problem", "1 if something needs attention; memcasctl cluster status says what.", bit[s.Problem != ""])
		gauge("nodes", "Members of the cluster, or 0 if this node is not one.", float64(s.Nodes))
		gauge("term", "Raft's term, which rises with each election.", float64(s.Term))
		gauge("applied_index", "The last log entry applied here.", float64(s.Applied))
		gauge("lag_entries", "Committed entries that this node, or a leader's slowest follower, lacks.", float64(s.Lag))
		if !s.CertExpiry.IsZero() {
			gauge("cert_expiry_timestamp_seconds", "When the peer certificate, or its authority, expires.", float64(s.CertExpiry.Unix()))
		}
		out <- prometheus.MustNewConstSummary(desc("sync_seconds", "Time to append to the log and sync it."), s.Syncs, s.SyncTime.Seconds(), nil)
	}
}
