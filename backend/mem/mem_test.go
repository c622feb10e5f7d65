package mem_test

import (
	"context"
	"errors"
	"io"
	"testing"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/backend/backendtest"
	"github.com/objmount/objmount/backend/mem"
)

func TestConformance(t *testing.T) {
	unsorted := mem.Small(mem.S3())
	unsorted.ListsUnsorted = true
	buckets := map[string]*mem.Bucket{"unsorted": mem.New(unsorted), "sequential": mem.New(mem.GCS())}
	buckets["sequential"].SetSequential(true)
	for _, traits := range mem.Clouds() {
		buckets[string(traits.Cloud)] = mem.New(mem.Small(traits))
	}
	for name, b := range buckets {
		t.Run(name, func(t *testing.T) { backendtest.Run(t, b, backendtest.Options{}) })
	}
}

func TestHooksFailACallBeforeOrAfterItsEffect(t *testing.T) {
	b := mem.New(mem.S3())
	refuse := func(context.Context, mem.Call) error { return backend.ErrUnavailable }
	for key, hooks := range map[string]mem.Hooks{"before": {Before: refuse}, "after": {After: refuse}} {
		b.SetHooks(hooks)
		_, err := b.Put(t.Context(), backend.Write{Key: key}, mem.NewData([]byte("x")))
		if _, stored := b.Get(key); !errors.Is(err, backend.ErrUnavailable) || stored != (key == "after") {
			t.Errorf("%s: stored is %t, with %v", key, stored, err)
		}
	}
	if puts, all := b.Count(mem.Put), b.Count(); puts != 2 || all != 2 {
		t.Errorf("counted %d puts of %d calls, want 2 of 2", puts, all)
	}
}

func TestACutBodyIsUnavailable(t *testing.T) {
	b := mem.New(mem.GCS())
	b.Set("f", []byte("0123456789"))
	b.SetHooks(mem.Hooks{Body: func(_ context.Context, _ mem.Call, body io.Reader) io.Reader { return mem.Cut(body, 4) }})
	body, err := b.Read(t.Context(), "f", "", 0, 10)
	if err != nil {
		t.Fatal(err)
	}
	got, err := io.ReadAll(body)
	if down, _ := b.Bytes(); string(got) != "0123" || down != 4 || !errors.Is(err, backend.ErrUnavailable) {
		t.Errorf("read %q and counted %d bytes, with %v", got, down, err)
	}
}
