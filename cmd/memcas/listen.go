package main

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"runtime"
	"slices"

	"github.com/memcas/memcas/internal/metrics"
	"github.com/memcas/memcas/internal/netaddr"
	"github.com/memcas/memcas/internal/unixsock"
	"github.com/memcas/memcas/server"
)

// listenAll binds every address. It logs them only once all are bound, so that a
// busy port gives one line.
func (s *service) listenAll() error {
	endpoints, err := resolveEndpoints(s.endpoints)
	if err != nil {
		return blame("-l", err)
	}
	// An event loop holds its P while it waits in epoll, so loops need more Ps than there
	// are cores. That hurts connections with a goroutine of their own, as all TLS ones are:
	// they wait for milliseconds whenever the system runs another thread.
	if slices.ContainsFunc(endpoints, func(e endpoint) bool { return e.tls }) {
		s.server.Loops = 0
	}
	var bound []binding
	var plain []string
	for _, e := range endpoints {
		if s.server.Loops > 0 {
			plain = append(plain, e.addr())
			continue
		}
		l, err := netaddr.Listen(e.addr())
		if err != nil {
			return err
		}
		var config *tls.Config
		if e.tls {
			config = s.certs.ServerConfig(s.tls.policy(e))
		}
		if err := s.serveListener(l, config); err != nil {
			return err
		}
		bound = append(bound, binding{l.Addr(), e.tls})
	}
	if len(plain) > 0 {
		runtime.GOMAXPROCS(max(runtime.GOMAXPROCS(0), s.server.Procs()))
		addrs, err := s.srv.Listen(plain...)
		if err != nil {
			return err
		}
		for _, addr := range addrs {
			bound = append(bound, binding{addr, false})
		}
	}
	if s.socket != "" {
		l, err := unixsock.Listen(s.socket, s.socketMode)
		if err != nil {
			return blame("-s", err)
		}
		if err := s.serveListener(l, nil); err != nil {
			return err
		}
		bound = append(bound, binding{l.Addr(), false})
	}
	if err := s.serveMetrics(); err != nil {
		return blame("--metrics-addr", err)
	}
	for _, b := range bound {
		s.log.Info("listening", "addr", b.addr.String(), "tls", b.tls)
	}
	return nil
}

type binding struct {
	addr net.Addr
	tls  bool
}

// serveListener serves l in the background, with TLS unless config is nil.
func (s *service) serveListener(l net.Listener, config *tls.Config) error {
	s.onClose(func() error {
		l.Close() // removes a unix socket even if Serve has not yet begun
		return nil
	})
	if err := server.SetBacklog(l, s.server.Backlog); err != nil {
		s.log.Warn("cannot set -b; keeping the system's backlog", "addr", l.Addr().String(), "err", err)
	}
	served := l
	if config != nil {
		served = tls.NewListener(l, config)
	}
	go func() {
		if err := s.srv.Serve(served); !errors.Is(err, server.ErrServerClosed) {
			s.stop(fmt.Errorf("serve %s: %w", l.Addr(), err))
		}
	}()
	return nil
}

func (s *service) serveMetrics() error {
	if s.metricsAddr == "" {
		return nil
	}
	host, port, err := net.SplitHostPort(s.metricsAddr)
	if err != nil {
		return err
	}
	ips, err := netaddr.LocalAddrs(host)
	if err != nil {
		return err
	}
	s.metrics.Server, s.metrics.Pprof, s.metrics.Logger = s.srv, s.pprof, s.log
	for _, ip := range ips {
		l, err := net.Listen("tcp", net.JoinHostPort(ip, port))
		if err != nil {
			return err
		}
		s.onClose(metrics.Start(l, s.metrics).Close)
		s.log.Info("serving metrics", "addr", l.Addr().String())
	}
	return nil
}
