package prefetch

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/objmount/objmount/backend"
)

func withDisk(t *testing.T) Options {
	return Options{DiskCacheDir: t.TempDir(), DiskCacheSize: 64 * mib}
}

func (f *fixture) restart(o Options) {
	f.stop()
	f.start(o)
	f.store.ResetCounts()
}

func TestTheDiskCacheServesARestartWithNoRequest(t *testing.T) {
	o := withDisk(t)
	scenario(t, o, func(f *fixture) {
		big, small := f.put("big", 10*mib+3), f.put("small", 100)
		f.readAll(big)
		f.readAll(small)
		f.restart(o)
		f.readAll(small)
		f.open(big).scan(7, big.Size, 100_000)
		f.atMost("requests", f.requests(), 0)
		if s := f.Stats(); s.DiskHits < 10*mib || s.DiskUsed < 10*mib || s.Fetched != 0 {
			f.Errorf("stats: %+v", s)
		}
		f.readAll(f.put("big", big.Size))
	})
}

func TestAPartlyCachedObjectIsCheckedAtOpen(t *testing.T) {
	o := withDisk(t)
	scenario(t, o, func(f *fixture) {
		obj := f.put("k", 10*mib)
		f.open(obj).read(0, headSize)
		time.Sleep(time.Second)
		f.restart(o)
		f.put("k", 10*mib)
		_, err := f.Open(f.store, obj).Pin(f.Context())
		f.wantError(err, backend.ErrChanged)
	})
}

func TestADamagedDiskCacheCostsOnlyDownloadsAndHeals(t *testing.T) {
	o := withDisk(t)
	scenario(t, o, func(f *fixture) {
		obj := f.put("k", 6*mib)
		f.readAll(obj)
		f.restart(o)
		files, _ := filepath.Glob(filepath.Join(o.DiskCacheDir, "*"))
		for _, path := range files {
			data, _ := os.ReadFile(path)
			data[len(data)/2]++
			if err := os.WriteFile(path, data, 0o600); err != nil {
				f.Fatal(err)
			}
		}
		f.readAll(obj)
		if f.requests() == 0 {
			f.Error("nothing was downloaded again")
		}
		f.restart(o)
		f.readAll(obj)
		f.restart(o)
		f.readAll(obj)
		f.atMost("requests", f.requests(), 0)
	})
}

func TestASlowDiskDoesNotHoldUpAFirstRead(t *testing.T) {
	o := withDisk(t)
	o.Memory = 32 * mib
	scenario(t, o, func(f *fixture) {
		for range maxDiskWriters {
			f.diskSlots <- struct{}{}
		}
		f.atMost("round trips", roundTrips(func() { f.readAll(f.put("k", 64*mib)) }), 3*int64(maxDiskWait/roundTrip))
	})
}

func TestAnUnusableDiskCacheIsDoneWithout(t *testing.T) {
	scenario(t, Options{DiskCacheDir: filepath.Join(os.DevNull, "cache"), DiskCacheSize: mib}, func(f *fixture) {
		f.readAll(f.put("k", mib))
	})
}
