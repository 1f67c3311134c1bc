package main

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"syscall"

	"github.com/memcas/memcas/internal/metrics"
	"github.com/memcas/memcas/internal/unixsock"
	"github.com/memcas/memcas/server"
)

// Descriptors that are kept for all else than clients: listeners, files, peers,
// metrics, and the connections that each loop accepts only to turn them away.
const (
	spareDescriptors        = 64
	spareDescriptorsPerLoop = 8
)

// fitDescriptors lowers -c so that the event loops never run out of
// descriptors, and returns the limit on those. Go has already raised the soft
// limit to the hard one.
func (s *service) fitDescriptors() (int, error) {
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		return 0, fmt.Errorf("read the limit on open files: %w", err)
	}
	descriptors := int(min(limit.Cur, math.MaxInt32))
	room := descriptors - spareDescriptors - spareDescriptorsPerLoop*s.server.Loops
	if room < 1 {
		// Without loops, running out only makes a new client wait.
		s.server.Loops, room = 0, descriptors/2
	}
	s.server.MaxConns = min(s.server.MaxConns, room)
	return descriptors, nil
}

// listenAll binds every address. It logs them only once all are bound, so that a
// busy port gives one line.
func (s *service) listenAll() error {
	var bound []binding
	var plain []string
	for _, e := range s.endpoints {
		if !e.tls {
			plain = append(plain, e.addr())
			continue
		}
		l, err := net.Listen(e.network(), e.addr())
		if err != nil {
			return err
		}
		if err := s.serveListener(l, s.certs.ServerConfig(s.tls.policy(e))); err != nil {
			return err
		}
		bound = append(bound, binding{l.Addr(), true})
	}
	if len(plain) > 0 {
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

// network keeps 0.0.0.0 and :: each to its own family, so that both can be given.
func (e endpoint) network() string {
	ip, err := netip.ParseAddr(e.host)
	switch {
	case err != nil:
		return "tcp"
	case ip.Is4():
		return "tcp4"
	}
	return "tcp6"
}

// serveListener serves l in the background, with TLS unless config is nil.
func (s *service) serveListener(l net.Listener, config *tls.Config) error {
	s.onClose(func() error {
		l.Close() // removes a unix socket even if Serve has not yet begun
		return nil
	})
	if err := server.SetBacklog(l, s.server.Backlog); err != nil {
		return blame("-b", err)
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
	l, err := net.Listen("tcp", s.metricsAddr)
	if err != nil {
		return err
	}
	s.metrics.Server, s.metrics.Pprof, s.metrics.Logger = s.srv, s.pprof, s.log
	s.onClose(metrics.Start(l, s.metrics).Close)
	s.log.Info("serving metrics", "addr", l.Addr().String())
	return nil
}

// settings returns the lines of "stats settings" that only the command knows.
func (o *options) settings() map[string]string {
	yesNo := map[bool]string{true: "yes", false: "no"}
	return map[string]string{
		"inter":             cmp.Or(strings.Join(o.listen, ","), "NULL"),
		"domain_socket":     cmp.Or(o.socket, "NULL"),
		"umask":             strconv.FormatUint(uint64(o.socketMode), 8),
		"memory_file":       cmp.Or(o.cacheFile, "NULL"),
		"ssl_enabled":       yesNo[o.tls.enabled],
		"ssl_chain_cert":    cmp.Or(o.tls.files.Chain, "NULL"),
		"ssl_key":           cmp.Or(o.tls.files.Key, "NULL"),
		"ssl_ca_cert":       cmp.Or(o.tls.files.CA, "NULL"),
		"ssl_verify_mode":   strconv.Itoa(o.tls.verifyMode),
		"ssl_session_cache": yesNo[o.tls.resume],
	}
}
