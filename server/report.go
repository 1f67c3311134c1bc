package server

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"os"
	"runtime"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/memcas/memcas/internal/prefix"
	"github.com/memcas/memcas/internal/version"
	"github.com/memcas/memcas/protocol"
)

// features tells clients what they may use. Level 2 has transactions and the meta flag Y.
const features = 2

// A reporter takes one line of a reply to the stats command.
type reporter func(name, value string)

// report gives the lines of a group of statistics, and reports whether there is such a group.
func (s *Server) report(group string, add reporter) bool {
	switch group {
	case "":
		s.reportGeneral(add)
	case "settings":
		s.reportSettings(add)
	case "items":
		s.reportItems(add)
	case "slabs":
		s.reportSlabs(add)
	case "sizes":
		add("sizes_status", "disabled")
	case "conns":
		s.reportConns(add)
	default:
		return false
	}
	return true
}

func decimal[N int | int64 | uint64](n N) string { return strconv.FormatUint(uint64(n), 10) }

func seconds(d time.Duration) string { return decimal(int64(max(d, 0) / time.Second)) }

func either(condition bool, yes, no string) string {
	if condition {
		return yes
	}
	return no
}

func (s *Server) threads() int { return cmp.Or(s.cfg.Loops, runtime.GOMAXPROCS(0)) }

func (s *Server) reportGeneral(add reporter) {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // fails only on bad arguments
	add("pid", decimal(os.Getpid()))
	add("uptime", seconds(s.now()))
	add("time", decimal(time.Now().Unix()))
	add("version", protocol.Version)
	add("memcas_version", version.String())
	add("memcas_features", decimal(features))
	add("pointer_size", decimal(strconv.IntSize))
	add("rusage_user", fmt.Sprintf("%d.%06d", usage.Utime.Sec, usage.Utime.Usec))
	add("rusage_system", fmt.Sprintf("%d.%06d", usage.Stime.Sec, usage.Stime.Usec))
	add("threads", decimal(s.threads()))
	add("accepting_conns", either(s.closing.Load(), "0", "1"))
	for _, stat := range s.statsSinceReset() {
		add(stat.Name, decimal(stat.Value))
	}
	if s.cfg.Cluster != nil {
		for name, value := range s.cfg.Cluster.Report() {
			add(name, value)
		}
	}
}

func (s *Server) reportSettings(add reporter) {
	cfg, tables := &s.cfg, s.store.Stats()
	port := 0
	for _, addr := range slices.Backward(s.listenAddrs()) {
		if tcp, ok := addr.(*net.TCPAddr); ok {
			port = tcp.Port
		}
	}
	settings := map[string]string{
		"maxbytes":           decimal(tables.Cache.Limit),
		"maxconns":           decimal(cfg.MaxConns),
		"maxconns_fast":      "yes",
		"tcpport":            decimal(port),
		"udpport":            "0",
		"verbosity":          decimal(s.counts.verbosity.Load()),
		"evictions":          either(s.store.Evicts(), "on", "off"),
		"num_threads":        decimal(s.threads()),
		"cas_enabled":        "yes",
		"detail_enabled":     either(s.activity.detail.Load(), "yes", "no"),
		"stat_key_prefix":    protocol.EscapeStat(string([]byte{cfg.PrefixDelimiter})),
		"slow_time":          fixed(cfg.SlowTime.Seconds(), 6),
		"binding_protocol":   [...]string{protocol.Any: "auto-negotiate", protocol.ASCII: "ascii", protocol.Binary: "binary"}[cfg.Protocol],
		"auth_enabled_sasl":  either(cfg.Authenticate != nil, "yes", "no"),
		"auth_enabled_ascii": either(cfg.Authenticate != nil, "yes", "no"),
		"item_size_max":      decimal(s.store.MaxValue()),
		"shutdown_command":   either(cfg.OnShutdown != nil, "yes", "no"),
		"flush_enabled":      either(cfg.DisableFlush, "no", "yes"),
		"dump_enabled":       either(cfg.DisableDump, "no", "yes"),
		"idle_timeout":       seconds(cfg.IdleTimeout),
		"client_flags_size":  "4",
		"max_waiters":        decimal(cfg.MaxWaiters),
		"buffer_maxbytes":    decimal(cfg.BufferBytes),
		"pin_maxbytes":       decimal(tables.Pinned.Limit),
		"pin_prefixes":       prefix.Set(s.store.PinPrefixes()).Encode(),
	}
	if cfg.Backlog > 0 {
		settings["tcp_backlog"] = decimal(cfg.Backlog)
	}
	maps.Copy(settings, cfg.Settings)
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		add(name, settings[name])
	}
}

func (s *Server) statsByName() map[string]uint64 {
	byName := make(map[string]uint64)
	for _, stat := range s.statsSinceReset() {
		byName[stat.Name] = stat.Value
	}
	return byName
}

// reportItems and reportSlabs show the whole store as memcached's slab class 1.
// Tools list the keys of the classes that they find here, so pinned items count.
func (s *Server) reportItems(add reporter) {
	const class = "items:1:"
	stats := s.statsByName()
	items := stats["curr_items"] + stats["pinned_items"]
	if items == 0 {
		return
	}
	add(class+"number", decimal(items))
	add(class+"mem_requested", decimal(stats["bytes"]+stats["pinned_bytes"]))
	add(class+"evicted", decimal(stats["evictions"]))
	add(class+"outofmemory", decimal(stats["store_no_memory"]))
	for _, name := range []string{"reclaimed", "expired_unfetched", "evicted_unfetched"} {
		add(class+name, decimal(stats[name]))
	}
}

func (s *Server) reportSlabs(add reporter) {
	const class = "1:"
	stats := s.statsByName()
	items := stats["curr_items"] + stats["pinned_items"]
	if items > 0 {
		// A chunk stands for an item of the mean size, and a page for a MiB.
		const page = 1 << 20
		size := max((stats["bytes"]+stats["pinned_bytes"])/items, 1)
		free := (stats["limit_maxbytes"] - min(stats["total_malloced"], stats["limit_maxbytes"])) / size
		add(class+"chunk_size", decimal(size))
		add(class+"total_pages", decimal((stats["total_malloced"]+stats["pinned_bytes"]+page-1)/page))
		add(class+"chunks_per_page", decimal(page/size))
		add(class+"total_chunks", decimal(items+free))
		add(class+"used_chunks", decimal(items))
		add(class+"free_chunks", decimal(free))
		for _, name := range []string{"get_hits", "cmd_set", "delete_hits", "incr_hits", "decr_hits", "cas_hits", "cas_badval", "touch_hits"} {
			add(class+name, decimal(stats[name]))
		}
	}
	add("active_slabs", decimal(min(items, 1)))
	add("total_malloced", decimal(stats["total_malloced"]))
}

func (s *Server) listenAddrs() []net.Addr {
	s.mu.Lock()
	defer s.mu.Unlock()
	addrs := slices.Clone(s.loopAddrs)
	for _, ln := range s.listeners {
		addrs = append(addrs, ln.Addr())
	}
	return addrs
}

// reportConns numbers the listeners from zero, and the connections after them
// in order of arrival, where memcached gives descriptors.
func (s *Server) reportConns(add reporter) {
	describe := func(addr net.Addr) string { return addr.Network() + ":" + addr.String() }
	addrs := s.listenAddrs()
	for i, addr := range addrs {
		add(decimal(i)+":addr", describe(addr))
		add(decimal(i)+":state", "conn_listening")
	}
	conns, now := s.openConns(), s.now()
	slices.SortFunc(conns, func(a, b *conn) int { return cmp.Compare(a.id, b.id) })
	for _, c := range conns {
		id := decimal(uint64(len(addrs)) + c.id)
		if c.remote != nil && c.local != nil {
			add(id+":addr", describe(c.remote))
			add(id+":listen_addr", describe(c.local))
		}
		add(id+":state", either(c.writeBy.Load() != 0, "conn_mwrite", either(c.busy.Load(), "conn_io_queue", "conn_waiting")))
		add(id+":secs_since_last_cmd", seconds(now-time.Duration(c.active.Load())))
	}
}
