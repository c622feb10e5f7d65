package guard

import (
	"errors"
	"path/filepath"
	"slices"
	"testing"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/backendtest"
	"github.com/objmount/objmount/backend/mem"
	"github.com/objmount/objmount/backend/s3"
	"github.com/objmount/objmount/test/harness"
	"github.com/objmount/objmount/test/rig/store"
)

func TestMain(m *testing.M) {
	harness.IsolateSDKs()
	m.Run()
}

const scratch = backend.ReservedFolder + "/id/"

type fixture struct {
	*Guard
	store *harness.Store
	logs  *observer.ObservedLogs
}

func newFixture(t *testing.T, rules store.Rules) fixture {
	s := harness.NewStore(t, backend.S3)
	s.SetRules(rules)
	b := s3.New(s3.Options{Endpoint: s.URL, AccessKeyID: store.AccessKeyID, SecretAccessKey: store.SecretAccessKey}).Bucket(store.Name)
	core, logs := observer.New(zap.InfoLevel)
	return fixture{New(b, Options{Scratch: scratch, Note: filepath.Join(t.TempDir(), "note"), Log: zap.New(core)}), s, logs}
}

// put writes a new object, and waits for any probe that this starts.
func (f fixture) put(t *testing.T, key string) {
	t.Helper()
	_, err := f.Put(t.Context(), backend.Write{Key: key}, mem.NewData([]byte(key)))
	if err = errors.Join(err, f.Close()); err != nil {
		t.Fatal(err)
	}
}

func TestConditionsHoldOnAStoreThatIgnoresThem(t *testing.T) {
	f := newFixture(t, store.Rules{Strict: true, IgnoresConditions: true})
	f.put(t, "first")
	backendtest.Run(t, f, backendtest.Options{Except: map[string]string{"OneOfManyRacingPutsWins": "no check before writing settles a race"}})
	t.Cleanup(func() {
		if f.logs.Len() != 1 || f.logs.FilterMessageSnippet("does not honour").Len() != 1 {
			t.Errorf("logged %v, want one warning", f.logs.All())
		}
		if keys := f.store.Bucket.Keys(); !slices.Equal(keys, []string{"first"}) {
			t.Errorf("the bucket holds %q", keys)
		}
	})
}

func TestAStoreThatHonoursConditionsIsProbedOnce(t *testing.T) {
	f := newFixture(t, store.Rules{Strict: true})
	if err := f.Close(); err != nil || len(f.store.TakeRequests()) > 0 {
		t.Errorf("requests were sent before the first write (%v)", err)
	}
	f.put(t, "a")
	f.store.TakeRequests()
	f.put(t, "b")
	if requests := f.store.TakeRequests(); len(requests) != 1 || f.logs.Len() > 0 {
		t.Errorf("a write took %v, and the log has %v", requests, f.logs.All())
	}
	if keys := f.store.Bucket.Keys(); !slices.Equal(keys, []string{"a", "b"}) {
		t.Errorf("the bucket holds %q", keys)
	}
}

func TestAPreparedGuardsFirstWriteIsOneRequest(t *testing.T) {
	f := newFixture(t, store.Rules{Strict: true})
	f.Prepare()
	if err := f.Close(); err != nil {
		t.Fatal(err)
	}
	f.store.TakeRequests()
	f.put(t, "a")
	if requests := f.store.TakeRequests(); len(requests) != 1 {
		t.Errorf("it took %v", requests)
	}
}

func TestAnOutageIsNoAnswerAndItsLitterIsSweptByTheNextMount(t *testing.T) {
	f := newFixture(t, store.Rules{Strict: true})
	f.store.SetHook(func(r store.Request) store.Fault {
		return store.Fault{Drop: r.Op == store.OpCopy || r.Op == store.OpDelete}
	})
	f.put(t, "a")
	if f.trusted.Load() != nil || len(f.store.Temporaries()) == 0 {
		t.Fatalf("learnt %+v, and left %q", f.trusted.Load(), f.store.Temporaries())
	}
	f.store.SetHook(nil)
	next := New(f.Backend, f.Options)
	harness.Eventually(t, "the probe's objects are gone", func() bool { return len(f.store.Temporaries()) == 0 })
	if err := next.Close(); err != nil {
		t.Error(err)
	}
}
