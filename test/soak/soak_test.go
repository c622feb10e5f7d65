// Package soak_test runs readers and writers on three mounts of one bucket, one
// for each cloud, under every fault and kill -9. $SOAK says for how long.
package soak_test

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/test/harness"
	"github.com/objmount/objmount/test/rig/store"
)

const (
	// pause between a worker's operations leaves the machine usable.
	pause = 40 * time.Millisecond
	// The kills end before the run does, so that each process lives long enough to show a leak.
	killShare = 0.6
	// A shorter run than judgedRun is too short to judge levels or shares.
	judgedRun = time.Minute
)

var badNetwork = store.Network{ReadMs: 2, WriteMs: 4, ListMs: 3, Slow: 0.005, Fail: 0.03, Throttle: 0.002, Cut: 0.05, Stall: 0.005, Lost: 0.05}

// soak is what all workers share.
type soak struct {
	*testing.T
	bucket   *store.Bucket
	stores   []*harness.Store
	machines []*machine
	ledger   ledger

	succeeded, failed atomic.Int64
}

// machine is one mount, through all its crashes.
type machine struct {
	*harness.Mount
	name      string
	writeBack bool
	// life is odd from just before a kill until the next mount answers.
	life atomic.Int64
}

func TestNoByteIsWrongOrLostUnderFaultsAndCrashes(t *testing.T) {
	length, err := time.ParseDuration(cmp.Or(os.Getenv("SOAK"), "3s"))
	if err != nil {
		t.Fatalf("SOAK: %v", err)
	}
	s := newSoak(t)
	s.setNetwork(badNetwork)
	ctx, cancel := context.WithTimeout(t.Context(), length)
	defer cancel()

	var running sync.WaitGroup
	for _, m := range s.machines {
		steps := []func(){(&owner{soak: s, machine: m}).step, func() { s.read(m) }}
		if !m.writeBack {
			steps = append(steps, func() { s.appendToSharedLog(m) })
		}
		for _, step := range steps {
			running.Go(func() { s.repeat(ctx, pause, step) })
		}
	}
	running.Go(func() { s.repeat(ctx, min(length/2, 30*time.Second), s.outage) })
	killing, stopKilling := context.WithTimeout(ctx, time.Duration(killShare*float64(length)))
	defer stopKilling()
	kills := s.repeat(killing, min(length/6, 4*time.Second), s.crashOne)
	levels := s.watchLevels(ctx, length)
	running.Wait()

	s.setNetwork(store.Network{})
	s.finish()
	succeeded, failed := s.succeeded.Load(), s.failed.Load()
	t.Logf("%d operations succeeded and %d failed, with %d kills", succeeded, failed, kills)
	if length >= judgedRun {
		levels.judge(t)
		if succeeded < 2*failed {
			t.Error("too few operations succeeded to prove anything")
		}
	}
}

func newSoak(t *testing.T) *soak {
	s := &soak{T: t}
	writeBack := rand.N(len(harness.Clouds))
	for i, cloud := range harness.Clouds {
		own := harness.NewStore(t, cloud)
		if s.stores = append(s.stores, own); i == 0 {
			s.bucket = own.Bucket
			s.seed()
		}
		own.SetHandler(s.stores[0].Server)
		m := &machine{name: string(cloud), writeBack: i == writeBack}
		flags := []string{"--metrics", "0", "--wait", "1m", "--read-timeout", "2s", "--retry-delay", "20ms", "--cache-ttl", "500ms", "--memory", "64MiB"}
		if m.writeBack {
			t.Logf("%s has --write-back", m.name)
			flags = append(flags, "--write-back", "--max-attempts", "0", "--max-retry-delay", "1s")
		}
		if cloud == backend.S3 {
			flags = append(flags, "--disk-cache", "32MiB")
		}
		m.Mount = own.Mount(t, flags...)
		s.machines = append(s.machines, m)
	}
	return s
}

func (s *soak) setNetwork(n store.Network) { s.stores[0].SetNetwork(n) }

// repeat calls step at random times, on average every period, and counts the calls.
func (s *soak) repeat(ctx context.Context, period time.Duration, step func()) (calls int) {
	for ; ; calls++ {
		select {
		case <-ctx.Done():
			return calls
		case <-time.After(period/2 + rand.N(period)):
		}
		if s.Failed() {
			return calls
		}
		step()
	}
}

func (s *soak) outage() {
	server := s.stores[0].Server
	server.TakeRequests() // or their log would fill the memory
	server.SetHook(func(store.Request) store.Fault { return store.Fault{Drop: true} })
	time.Sleep(rand.N(1500 * time.Millisecond))
	server.SetHook(nil)
}

func (s *soak) crashOne() {
	m := pick(s.machines)
	m.life.Add(1)
	m.Kill()
	if err := m.TryStart(); err != nil {
		s.Errorf("%s does not mount after a kill: %v", m.name, err)
		return
	}
	m.life.Add(1)
}

func pick[T any](list []T) T { return list[rand.N(len(list))] }

// errDown stands for whatever a program is told while its mount is killed.
var errDown = errors.New("the mount was killed")

// try runs one operation, which may fail only with EIO or one of the given errnos.
func (s *soak) try(m *machine, what string, operation func() error, tolerated ...syscall.Errno) error {
	life := m.life.Load()
	err := operation()
	if err == nil {
		s.succeeded.Add(1)
		return nil
	}
	s.failed.Add(1)
	if life%2 == 1 || m.life.Load() != life {
		return errDown
	}
	for _, errno := range append(tolerated, syscall.EIO) {
		if errors.Is(err, errno) {
			return err
		}
	}
	s.Errorf("%s on %s: %v", what, m.name, err)
	return err
}

func (m *machine) up() bool { return m.life.Load()%2 == 0 }

// finish lets every mount complete its work, and then audits the bucket.
func (s *soak) finish() {
	for _, m := range s.machines {
		if said, err := m.Unmount(); err != nil {
			// A change that was resumed after a kill may have lost a race. The audit judges that.
			s.Logf("%s ended with %v: %.300s", m.name, err, said)
			m.Start()
			if said, err := m.Unmount(); err != nil {
				s.Errorf("%s has failed again, with %v: %.2000s", m.name, err, said)
			}
		}
	}
	for _, problem := range s.ledger.audit(s.bucket) {
		s.Error(problem)
	}
	if left := s.stores[0].Temporaries(); len(left) > 0 {
		s.Errorf("temporary objects are left: %q", left)
	}
}
