package main

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

const (
	// garbageAllowance is the garbage that a large heap may hold. Go's own rule
	// doubles the heap, which a listing of a million entries cannot afford.
	garbageAllowance = 64 << 20
	leastGCPercent   = 25
)

// paceCollector sets the collector's pace from the heap's size, now and after
// every collection, unless GOGC is set.
func paceCollector() {
	if os.Getenv("GOGC") != "" {
		return
	}
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	debug.SetGCPercent(int(max(leastGCPercent, 100*garbageAllowance/max(live[0].Value.Uint64(), garbageAllowance))))
	runtime.AddCleanup(new(*int), func(struct{}) { paceCollector() }, struct{}{})
}
