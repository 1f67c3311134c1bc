// Package metrics serves a server's statistics to Prometheus, with a health
// check and, on request, Go's profiler.
package metrics

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/pprof"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/net/netutil"

	"github.com/memcas/memcas/internal/monitor"
	"github.com/memcas/memcas/internal/version"
	"github.com/memcas/memcas/server"
)

const (
	namespace = "memcas_"

	// maxConns keeps HTTP clients from using up the descriptors of cache clients.
	maxConns = 16

	// timeout frees the place of a client that is silent or does not read. The
	// profiler extends it by the length of a profile.
	timeout = 10 * time.Second
)

// Config says what to serve.
type Config struct {
	Server     *server.Server
	Collectors []prometheus.Collector // more metrics
	Health     func() error           // why the server is unhealthy; nil if it is healthy whenever it answers
	Pprof      bool                   // whether to serve /debug/pprof/
	Logger     *slog.Logger
}

// TimeCommits adds the histogram of commit times, and returns the function that counts one.
func (c *Config) TimeCommits() func(time.Duration) {
	commits := prometheus.NewHistogram(prometheus.HistogramOpts{
		Name:    namespace + "commit_seconds",
		Help:    "Time until a batch of pinned writes that came in through this node had its result.",
		Buckets: monitor.Bounds(),
	})
	c.Collectors = append(c.Collectors, commits)
	return func(took time.Duration) { commits.Observe(took.Seconds()) }
}

// Start serves /metrics, /healthz and /livez on l until the returned server is closed.
func Start(l net.Listener, config Config) *http.Server {
	registry := prometheus.NewRegistry()
	registry.MustRegister(prometheus.CollectorFunc(config.collect))
	registry.MustRegister(config.Collectors...)
	// The default registry holds the collectors for the process and the Go runtime.
	gatherers := prometheus.Gatherers{registry, prometheus.DefaultGatherer}

	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(gatherers, promhttp.HandlerOpts{}))
	mux.Handle("GET /healthz", check(config.Health))
	mux.Handle("GET /livez", check(nil))
	if config.Pprof {
		mux.HandleFunc("/debug/pprof/", pprof.Index)
		mux.HandleFunc("/debug/pprof/profile", pprof.Profile)
		mux.HandleFunc("/debug/pprof/symbol", pprof.Symbol)
		mux.HandleFunc("/debug/pprof/trace", pprof.Trace)
	}
	web := &http.Server{
		Handler:        mux,
		ReadTimeout:    timeout,
		WriteTimeout:   timeout,
		MaxHeaderBytes: 16 << 10,
		ErrorLog:       slog.NewLogLogger(config.Logger.Handler(), slog.LevelWarn),
	}
	go func() {
		if err := web.Serve(netutil.LimitListener(l, maxConns)); !errors.Is(err, http.ErrServerClosed) {
			config.Logger.Error("metrics are no longer served", "err", err)
		}
	}()
	return web
}

// check answers 200 unless there is a problem function and it gives an error.
func check(problem func() error) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if problem != nil {
			if err := problem(); err != nil {
				http.Error(w, err.Error(), http.StatusServiceUnavailable)
				return
			}
		}
		fmt.Fprintln(w, "ok")
	}
}

func (c *Config) collect(out chan<- prometheus.Metric) {
	info := prometheus.NewDesc(namespace+"build_info", "The version of memcas.", nil, prometheus.Labels{"version": version.String()})
	out <- prometheus.MustNewConstMetric(info, prometheus.GaugeValue, 1)
	for _, stat := range c.Server.Stats() {
		kind, name := prometheus.GaugeValue, namespace+stat.Name
		if stat.Counter {
			kind, name = prometheus.CounterValue, name+"_total"
		}
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, stat.Help, nil, nil), kind, float64(stat.Value))
	}
	for _, h := range c.Server.Histograms() {
		out <- prometheus.MustNewConstHistogram(prometheus.NewDesc(namespace+h.Name, h.Help, nil, nil), h.Count, h.Sum, h.Buckets)
	}
}
