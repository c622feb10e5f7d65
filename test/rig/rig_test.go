package main

import (
	"encoding/xml"
	"strings"
	"testing"
	"time"
)

func took(workload, mounter string, seconds time.Duration) result {
	return result{Workload: workload, Network: "cloud", Mounter: mounter, Stored: seconds * time.Second}
}

func TestTheLeadIsTheSlowestCloudsOverTheFastestPeerWithTheSamePromise(t *testing.T) {
	stopped, broken := took("write", "s3fs", 24), took("read", "blobfuse2", 0)
	stopped.CutShort, broken.Error = true, "exit status 1"
	rows := tabulate([]result{
		took("read", "objmount-s3", 9), took("read", "objmount-gcs", 2), took("read", "rclone", 10), took("read", "s3fs", 12), broken,
		took("write", "objmount-s3", 8), took("write", "objmount-s3-write-back", 4), took("write", "geesefs", 2), stopped,
		took("read", "objmount-s3", 1),
	})
	report, chart := markdown(rows), svg(rows)
	for _, want := range []string{
		"| `read` | 2.00 | 1.00 |  | error |  | 10.00 | 12.00 | 5.0x |",
		"| `write` |  | 8.00 |  |  |  |  | > 24.0 | > 3.0x |",
		"| `write --write-back` |  | 4.00 |  |  | 2.00 |  | > 24.0 | 0.5x |",
	} {
		if !strings.Contains(report, want) {
			t.Errorf("no line %q in\n%s", want, report)
		}
	}
	if err := xml.Unmarshal([]byte(chart), new(any)); err != nil || !strings.Contains(chart, "5.0x</tspan> rclone") {
		t.Errorf("the chart (%v) is\n%s", err, chart)
	}
}

func TestEveryWorkloadCanBeRead(t *testing.T) {
	workloads, err := findWorkloads(".", "*")
	if err != nil || len(workloads) == 0 {
		t.Fatalf("found %d workloads: %v", len(workloads), err)
	}
	for _, w := range workloads {
		if w.name == "read-again" != w.warms || w.name == "write-small" && !w.changes {
			t.Errorf("read %+v", w)
		}
	}
}

func TestAPeerIsNotStoppedWhileObjmountIsStillRunning(t *testing.T) {
	r := &race{settings: settings{limit: 30 * time.Second}, mounters: []mounter{{name: "objmount-s3"}, {name: "geesefs"}, {name: "s3fs"}}}
	r.done = map[string][]result{"geesefs": {took("write", "geesefs", 1)}}
	if got := r.cutoff("s3fs"); got != r.limit {
		t.Errorf("before objmount has finished, a peer gets %v", got)
	}
	r.done["objmount-s3"] = []result{took("write", "objmount-s3", 8)}
	if got := r.cutoff("s3fs"); got != 16*time.Second {
		t.Errorf("after objmount took 8 s, a peer gets %v", got)
	}
}
