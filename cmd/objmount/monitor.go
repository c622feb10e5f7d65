package main

import (
	"cmp"
	"os"
	"time"

	"go.uber.org/zap"

	"github.com/objmount/objmount/cmd/objmount/option"
	"github.com/objmount/objmount/cmd/objmount/status"
)

var started = time.Now()

// monitor is what a mount shows of itself.
type monitor struct {
	server  *status.Server
	details []func(*status.Report)
}

// onReport adds to every report. It is called before the mount starts to serve.
func (m *mount) onReport(add func(*status.Report)) {
	m.monitor.details = append(m.monitor.details, add)
}

func (o *statusOptions) declareForMount() *option.Group {
	g := option.NewGroup("Monitoring")
	g.Func("metrics", "[HOST:]PORT", "Serve Prometheus metrics at `/metrics`, on loopback unless HOST is given.", func(text string) (err error) {
		o.metrics, err = status.ParseAddress(text)
		return err
	})
	g.Bool(&o.pprof, "pprof", "Also serve Go's profiles there, at `/debug/pprof/`. Without `--metrics`, a free port on loopback is used.")
	return g
}

// serveStatus opens the status socket and the metrics port.
func (m *mount) serveStatus() (err error) {
	report := m.report
	if m.status.metrics != "" || m.status.pprof {
		metrics, err := status.ListenForMetrics(cmp.Or(m.status.metrics, "127.0.0.1:0"))
		if err != nil {
			return err
		}
		metrics.Serve(m.report, m.status.pprof)
		m.onClose(metrics.Close)
		m.log.Info("serving metrics", zap.String("url", metrics.URL()))
		report = func() status.Report {
			r := m.report()
			r.Metrics = metrics.URL()
			return r
		}
	}
	m.monitor.server, err = status.RegistryOf(os.Geteuid()).Serve(status.Mount{Point: m.point, Report: report, Unmount: m.unmount, Drain: m.drain})
	if err != nil {
		m.log.Warn("objmount status and unmount will not find this mount; point TMPDIR at a writable folder", zap.Error(err))
	}
	return nil
}

// finishStatus tells a waiting `objmount unmount` how the mount ended.
func (m *mount) finishStatus(err error) {
	if m.monitor.server != nil {
		m.monitor.server.Close(err)
	}
}

func (m *mount) report() status.Report {
	r := status.Report{
		Mountpoint: m.point, Source: m.source.String(), PID: os.Getpid(), Version: version(), Started: started,
		StateDir: m.state.Dir(), Log: m.logPath,
	}
	if m.store != nil {
		r.Stats, r.Retry, r.Stalls = m.store.meter.Stats(), m.store.retry.Stats(), m.store.watchdog.Stalls()
		r.Prefetch = m.engine.Stats()
	}
	for _, add := range m.monitor.details {
		add(&r)
	}
	return r.Complete()
}

// acceptUnmount lets `objmount unmount` in, once there is a mount to end.
func (m *mount) acceptUnmount() {
	if m.monitor.server != nil {
		m.monitor.server.Mounted()
	}
}

// statusLine is what systemd shows.
func (m *mount) statusLine() string { return m.report().Line() }

// progress grows while changes reach the bucket. Attempts that fail do not count.
func (m *mount) progress() int64 {
	if m.store == nil {
		return 0
	}
	return m.store.meter.Progress()
}
