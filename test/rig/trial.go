package main

import (
	"bytes"
	"context"
	"encoding/pem"
	"errors"
	"maps"
	"net/http/httptest"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/objmount/objmount/test/rig/store"
)

const (
	pollEvery  = 50 * time.Millisecond
	mostPrimed = 3 << 30
)

// trial is one run: a new bucket, and a new, cold mount.
type trial struct {
	*race
	mounter mounter
	bucket  *store.Bucket
	handler *store.Server
	http    *httptest.Server
	mount   *mount
	err     error // of preparing
}

func (r *race) prepare(m mounter) *trial {
	t := &trial{race: r, mounter: m, bucket: r.want.seed.Clone()}
	t.handler = r.server(t.bucket)
	t.http = httptest.NewUnstartedServer(t.handler)
	t.err = t.start()
	return t
}

func (t *trial) start() error {
	home, err := os.MkdirTemp(t.scratch, "home")
	if err != nil {
		return err
	}
	var env []string
	if t.tls {
		t.http.StartTLS()
		ca := filepath.Join(home, "ca.pem")
		if err := os.WriteFile(ca, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: t.http.Certificate().Raw}), 0o600); err != nil {
			return err
		}
		env = []string{"SSL_CERT_FILE=" + ca, "CURL_CA_BUNDLE=" + ca}
	} else {
		t.http.Start()
	}
	if t.mount, err = startMount(t.mounter.path, home, t.http.URL, env); err != nil || !t.workload.warms {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*t.limit)
	defer cancel()
	_, err = t.workload.step(ctx, "warm", t.mount.dir, t.scratch)
	return err
}

// run times the workload, and takes the trial down.
func (t *trial) run(together bool) result {
	res := result{
		Workload: t.workload.name, Group: filepath.Base(filepath.Dir(t.workload.path)), Network: t.network, TLS: t.tls,
		Mounter: t.mounter.name, Version: t.mounter.version, Together: together,
	}
	err := t.err
	if err == nil && !together {
		err = primeMemory(min(3*t.want.bytes, mostPrimed))
	}
	if err == nil {
		err = t.measure(&res)
	}
	if err != nil {
		res.Error = err.Error()
	}
	if t.mount != nil {
		t.mount.stop()
	}
	t.http.CloseClientConnections()
	t.http.Close()
	return res
}

func (t *trial) measure(res *result) error {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	t.handler.TakeCounts()
	cpuBefore, began := t.mount.cpu(), time.Now()
	go func() {
		for ctx.Err() == nil && time.Since(began) < t.cutoff(t.mounter.name) {
			time.Sleep(pollEvery)
		}
		cancel()
	}()
	output, err := t.workload.step(ctx, "run", t.mount.dir, t.scratch)
	res.Returned = time.Since(began)
	switch {
	case ctx.Err() != nil:
		res.Stored, res.CutShort = t.cutoff(t.mounter.name), true
		return nil
	case err != nil:
		return err
	case !bytes.Equal(output, t.want.output):
		return errors.New("the output differs from a local folder's")
	}
	for {
		if sums, changed := t.bucket.Checksums(); maps.Equal(sums, t.want.sums) {
			res.Stored = max(res.Returned, changed.Sub(began))
			break
		}
		if ctx.Err() != nil {
			if res.Stored, res.CutShort = t.cutoff(t.mounter.name), true; res.Stored == t.limit {
				return errors.New("the bucket still differs from a local folder")
			}
			return nil
		}
		time.Sleep(pollEvery)
	}
	res.CPU, res.PeakMiB, res.Counts = t.mount.cpu()-cpuBefore, t.mount.memoryMiB("VmHWM:"), t.handler.TakeCounts()
	if t.workload.rest > 0 {
		time.Sleep(t.workload.rest)
		res.RestMiB = t.mount.memoryMiB("VmRSS:")
	}
	return nil
}

// primeMemory touches and frees n bytes. A virtual machine may hand idle memory
// back to its host, and the run that first touches it again would pay for that.
func primeMemory(n int64) error {
	memory, err := syscall.Mmap(-1, 0, int(n)+1, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_ANON|syscall.MAP_PRIVATE)
	if err != nil {
		return err
	}
	_ = syscall.Madvise(memory, syscall.MADV_HUGEPAGE) // only makes the touching quicker
	for i := 0; i < len(memory); i += os.Getpagesize() {
		memory[i] = 1
	}
	return syscall.Munmap(memory)
}
