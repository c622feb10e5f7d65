package status

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/pprof"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/objmount/objmount/backend/meter"
)

// ParseAddress reads "[HOST:]PORT". Without a host it means loopback.
func ParseAddress(text string) (string, error) {
	if !strings.Contains(text, ":") {
		text = ":" + text
	}
	host, port, err := net.SplitHostPort(text)
	if _, portErr := strconv.ParseUint(port, 10, 16); err != nil || portErr != nil {
		return "", errors.New("write a port, or a host and port, such as 9100 or 0.0.0.0:9100")
	}
	return net.JoinHostPort(cmp.Or(host, "127.0.0.1"), port), nil
}

// Metrics is a port that serves Prometheus metrics.
type Metrics struct {
	listener net.Listener
	http     http.Server
}

// ListenForMetrics takes an address from ParseAddress.
func ListenForMetrics(address string) (*Metrics, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("serve metrics: %w; give --metrics another address", err)
	}
	return &Metrics{listener: listener, http: http.Server{ReadHeaderTimeout: 10 * time.Second}}, nil
}

// URL is where the metrics are.
func (m *Metrics) URL() string { return "http://" + m.listener.Addr().String() + "/metrics" }

// Serve answers in the background until Close, with Go's profiles if asked.
func (m *Metrics) Serve(report func() Report, profiles bool) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector(report), collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	if profiles {
		mux.HandleFunc("/debug/pprof/", pprof.Index)
		mux.HandleFunc("/debug/pprof/profile", pprof.Profile)
		mux.HandleFunc("/debug/pprof/symbol", pprof.Symbol)
		mux.HandleFunc("/debug/pprof/trace", pprof.Trace)
	}
	m.http.Handler = mux
	go func() { _ = m.http.Serve(m.listener) }() // ends only by Close
}

// Close frees the port.
func (m *Metrics) Close() error { return m.http.Close() }

// collector turns a report into numbers. Any local user can reach the port, so
// no key, URL or message goes into a label.
type collector func() Report

// Describe is left empty, which lets Collect alone say what there is.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	r := c()
	labelled := func(name, help, label string, values map[string]int64) {
		kind := prometheus.GaugeValue
		if strings.HasSuffix(name, "_total") {
			kind = prometheus.CounterValue
		}
		desc := prometheus.NewDesc("objmount_"+name, help, strings.Fields(label), nil)
		for key, value := range values {
			out <- prometheus.MustNewConstMetric(desc, kind, float64(value), strings.Fields(key)...)
		}
	}
	single := func(name, help string, value int64) { labelled(name, help, "", map[string]int64{"": value}) }

	health := map[string]int64{}
	for _, state := range []meter.Health{meter.OK, meter.Degraded, meter.Unreachable, meter.Denied, Stalled} {
		health[string(state)] = 0
	}
	health[string(r.Health)] = 1
	labelled("health", "1 for the state that the mount is in.", "state", health)
	labelled("requests_total", "Requests to the store, by billing class.", "class",
		map[string]int64{"read": r.Requests.Read, "list": r.Requests.List, "write": r.Requests.Write, "delete": r.Requests.Delete})
	labelled("transferred_bytes_total", "Bytes of objects moved.", "direction",
		map[string]int64{meter.Download: r.Downloaded, meter.Upload: r.Uploaded})
	single("failed_requests_total", "Attempts that failed.", r.Failed)
	single("retries_total", "Attempts repeated after a delay.", r.Retry.Retries)
	single("resumed_downloads_total", "Downloads resumed after a cut.", r.Retry.Resumes)
	single("lost_answers_total", "Writes found to have worked although their answer was lost.", r.Retry.LostAnswers)
	single("given_up_total", "Requests that ran out of attempts or time.", r.Retry.GaveUp)
	single("hedges_total", "Second requests sent for slow ones.", r.Retry.Hedges)
	single("hedges_won_total", "Hedges that answered first.", r.Retry.HedgesWon)
	single("concurrency_limit", "Requests allowed at once under throttling; 0 is no limit.", int64(r.Retry.Concurrency))
	single("stalled_requests", "Requests that the watchdog has reported.", int64(len(r.Stalls)))
	single("transfers", "Objects being downloaded or uploaded.", int64(len(r.Transfers)))
	single("pending_uploads", "Changes that the bucket has not confirmed.", int64(len(r.Uploads.Pending)))
	single("pending_upload_bytes", "Bytes of them still to send.", r.unsent())
	single("kept_files", "Unpublished files kept in the state folder.", int64(len(r.Uploads.Kept)))
	single("late_failures", "Changes that failed after their caller was answered.", int64(len(r.Uploads.Failures)))
	labelled("cache_lookups_total", "Lookups in the listing cache.", "result", map[string]int64{"hit": r.Cache.Hits, "miss": r.Cache.Misses})
	labelled("prefetch_bytes_total", "Bytes fetched ahead, by what became of them.", "outcome",
		map[string]int64{"saved": r.Prefetch.Saved, "wasted": r.Prefetch.Wasted})
	single("buffer_bytes", "Memory in read buffers.", r.Prefetch.Memory)
	single("disk_cache_bytes", "Size of the disk cache.", r.Prefetch.DiskUsed)
	single("disk_cache_hit_bytes_total", "Bytes read from the disk cache.", r.Prefetch.DiskHits)
}
