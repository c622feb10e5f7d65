package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/pem"
	"errors"
	"fmt"
	"maps"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"syscall"
	"time"

	"github.com/objmount/objmount/test/rig/store"
)

// race runs one workload on each mounter in turn, and checks every run against
// the same workload on a local folder.
type race struct {
	network store.Network
	runs    int
	limit   time.Duration
	tls     bool

	workload   string
	scratch    string
	seed       *store.Bucket
	wantOutput []byte
	wantSums   map[string]uint32
	bytes      int64
}

type result struct {
	returned, stored, cpu time.Duration
	peakMiB               int
	counts                store.Counts
	err                   error
}

func (r *race) run(workload string, mounters []string) (err error) {
	if r.workload, err = filepath.Abs(workload); err != nil {
		return err
	}
	if r.scratch, err = os.MkdirTemp("", "rig"); err != nil {
		return err
	}
	defer os.RemoveAll(r.scratch)
	if err := r.reference(); err != nil {
		return fmt.Errorf("%s on a local folder: %w", workload, err)
	}
	results := map[string][]result{}
	for range r.runs {
		for _, mounter := range mounters {
			if done := results[mounter]; len(done) == 0 || done[len(done)-1].err == nil {
				results[mounter] = append(done, r.once(mounter))
			}
		}
	}
	for _, mounter := range mounters {
		report(filepath.Base(workload), filepath.Base(mounter), results[mounter])
	}
	return nil
}

// report prints the median run, or the failure if any run failed.
func report(workload, mounter string, runs []result) {
	fmt.Printf("%-14s %-24s ", workload, mounter)
	if err := runs[len(runs)-1].err; err != nil {
		fmt.Println("FAILED:", err)
		return
	}
	slices.SortFunc(runs, func(a, b result) int { return cmp.Compare(a.stored, b.stored) })
	m := runs[len(runs)/2]
	fmt.Printf("%7.3f s  returned %7.3f s  cpu %6.2f s  peak %5d MiB  get %5d put %5d list %5d  down %5d up %5d MiB\n",
		m.stored.Seconds(), m.returned.Seconds(), m.cpu.Seconds(), m.peakMiB,
		m.counts.Reads, m.counts.Writes, m.counts.Lists, m.counts.BytesDown>>20, m.counts.BytesUp>>20)
}

// reference builds the workload's data and records what a local folder gives.
func (r *race) reference() (err error) {
	local := filepath.Join(r.scratch, "local")
	if err := errors.Join(os.Mkdir(local, 0o755), os.Mkdir(filepath.Join(r.scratch, "src"), 0o755)); err != nil {
		return err
	}
	if _, err := r.step(context.Background(), "setup", local); err != nil {
		return err
	}
	if r.seed, err = load(local); err != nil {
		return err
	}
	if _, err := r.step(context.Background(), "warm", local); err != nil {
		return err
	}
	if r.wantOutput, err = r.step(context.Background(), "run", local); err != nil {
		return err
	}
	after, err := load(local)
	if err != nil {
		return err
	}
	r.wantSums, _ = after.Checksums()
	r.bytes = after.Size()
	return errors.Join(os.RemoveAll(local), exec.Command("sync").Run())
}

// step calls one of the workload's shell functions inside dir.
func (r *race) step(ctx context.Context, name, dir string) ([]byte, error) {
	cmd := exec.CommandContext(ctx, "bash", "-euo", "pipefail", "-c", `warm() { :; }; source "$0"; cd "$2"; "$1"`, r.workload, name, dir)
	cmd.Env = append(os.Environ(), "LC_ALL=C", "SRC="+filepath.Join(r.scratch, "src"))
	cmd.WaitDelay = time.Second
	var complaints bytes.Buffer
	cmd.Stderr = &complaints
	output, err := cmd.Output()
	if ctx.Err() != nil {
		return nil, fmt.Errorf("over %v", r.limit)
	}
	if err != nil {
		first, _, _ := bytes.Cut(complaints.Bytes(), []byte("\n"))
		return nil, fmt.Errorf("%w: %s", err, first)
	}
	return output, nil
}

// once times the workload on a new bucket and a new, cold mount.
func (r *race) once(mounter string) (res result) {
	runtime.GC()
	bucket := r.seed.Clone()
	handler := store.NewServer(bucket, r.network)
	server := httptest.NewUnstartedServer(handler)
	defer server.Close()
	defer server.CloseClientConnections()
	var env []string
	if r.tls {
		server.StartTLS()
		ca := filepath.Join(r.scratch, "ca.pem")
		if err := os.WriteFile(ca, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600); err != nil {
			return result{err: err}
		}
		env = []string{"SSL_CERT_FILE=" + ca, "CURL_CA_BUNDLE=" + ca}
	} else {
		server.Start()
	}
	m, err := startMount(mounter, r.scratch, server.URL, env)
	if err != nil {
		return result{err: err}
	}
	defer m.stop()

	ctx, cancel := context.WithTimeout(context.Background(), r.limit)
	defer cancel()
	if _, err := r.step(ctx, "warm", m.dir); err != nil {
		return result{err: err}
	}
	if err := primeMemory(3 * r.bytes); err != nil {
		return result{err: err}
	}
	handler.TakeCounts()
	cpuBefore, began := m.cpu(), time.Now()
	output, err := r.step(ctx, "run", m.dir)
	res.returned = time.Since(began)
	if err != nil {
		return result{err: err}
	}
	if !bytes.Equal(output, r.wantOutput) {
		return result{err: errors.New("the output differs from a local folder's")}
	}
	for {
		if sums, changed := bucket.Checksums(); maps.Equal(sums, r.wantSums) {
			res.stored = max(res.returned, changed.Sub(began))
			break
		}
		if ctx.Err() != nil {
			return result{err: errors.New("the bucket differs from a local folder")}
		}
		time.Sleep(50 * time.Millisecond)
	}
	res.cpu, res.peakMiB, res.counts = m.cpu()-cpuBefore, m.peakMiB(), handler.TakeCounts()
	return res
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
