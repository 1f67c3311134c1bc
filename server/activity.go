package server

import (
	"fmt"
	"strconv"
	"sync/atomic"

	"github.com/memcas/memcas/internal/monitor"
	"github.com/memcas/memcas/protocol"
)

// activity is what the server knows about its recent requests. timing.go fills it.
type activity struct {
	detail atomic.Bool // whether to count by prefix

	keys                    monitor.Keys
	requestTimes, waitTimes monitor.Histogram
	prefixes                monitor.Prefixes
	slow                    monitor.SlowLog
}

func (a *activity) init(cfg *Config) {
	a.prefixes.Delimiter = cfg.PrefixDelimiter
	a.detail.Store(cfg.Detail && !cfg.DisableDump)
}

func (a *activity) reset() {
	a.prefixes.Reset()
	a.slow.Reset()
}

// reportActivity answers r if it is about the statistics that name keys, and
// reports whether it was. Each key passes [conn.maySee].
func (c *conn) reportActivity(r *protocol.Request, out *protocol.Output) bool {
	s := c.srv
	add := func(name, value string) { out.Stat(r, name, value) }
	switch group := r.Group; {
	case group == "slowlog":
		c.reportSlowLog(add)
	case group != "hotkeys" && group != "bigkeys" && group != "detail":
		return false
	case s.cfg.DisableDump:
		out.StatsNotAllowed(r)
		return true
	case group == "hotkeys":
		c.reportTop(&s.activity.keys.Requests, "requests_per_second", add)
	case group == "bigkeys":
		c.reportTop(&s.activity.keys.Bytes, "bytes_per_second", add)
	case r.Command == protocol.SetDetail:
		s.activity.detail.Store(r.Number != 0)
	default:
		out.Detail(r, c.detailLines())
	}
	out.Done(r)
	return true
}

func fixed(n float64, decimals int) string { return strconv.FormatFloat(n, 'f', decimals, 64) }

func (c *conn) reportTop(sampler *monitor.Sampler, rateName string, add reporter) {
	for i, key := range sampler.Top(c.srv.now(), c.maySee) {
		rank := decimal(i+1) + ":"
		add(rank+"key", protocol.EscapeStat(key.Name))
		add(rank+rateName, fixed(key.PerSecond, 1))
		add(rank+"percent", fixed(key.Percent, 1))
	}
}

func (c *conn) reportSlowLog(add reporter) {
	s := c.srv
	for i, slow := range s.activity.slow.Read() {
		rank := decimal(i+1) + ":"
		add(rank+"time", decimal(s.started.Add(slow.End).Unix()))
		add(rank+"seconds", fixed(slow.Took.Seconds(), 6))
		add(rank+"cause", string(slow.Cause))
		if slow.Client != nil {
			add(rank+"client", protocol.EscapeStat(slow.Client.Network()+":"+slow.Client.String()))
		}
		add(rank+"command", slow.Command)
		if slow.Key != "" && !s.cfg.DisableDump && c.maySee(slow.Key) {
			add(rank+"key", protocol.EscapeStat(slow.Key))
		}
		add(rank+"requests", decimal(slow.Requests))
		add(rank+"bytes", decimal(slow.Bytes))
	}
}

func (c *conn) detailLines() (lines []string) {
	add := func(name string, n monitor.PrefixCounts) {
		lines = append(lines, fmt.Sprintf("PREFIX %s get %d hit %d set %d del %d", name, n.Gets, n.Hits, n.Sets, n.Deletes))
	}
	all, others := c.srv.activity.prefixes.Read()
	delimiter := string([]byte{c.srv.cfg.PrefixDelimiter})
	for _, counts := range all {
		if c.maySee(counts.Prefix + delimiter) {
			add(protocol.EscapeStat(counts.Prefix), counts)
		}
	}
	if others != (monitor.PrefixCounts{}) {
		add("(other)", others) // no escaped prefix has parentheses
	}
	return lines
}
