//go:build mpi

package mpi

import (
	"os"
	"runtime"
	"sync/atomic"
	"time"
)

// When Go's monitor thread takes the processor from a goroutine that is in C, it
// goes on to wake every 20 µs for a while. On a rank that the launcher has bound to
// one core, that slows a collective by a fifth or more. So the back end gives it
// neither of its two reasons.

// spareProcessor removes one: that no other processor is idle.
func spareProcessor() {
	if runtime.GOMAXPROCS(0) == 1 && os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(2)
	}
}

var (
	epoch     = time.Now()
	lastYield atomic.Int64 // since epoch
)

// renewTimeSlice removes the other: that the goroutine has run for 10 ms.
func renewTimeSlice() {
	if now := int64(time.Since(epoch)); now-lastYield.Load() > int64(5*time.Millisecond) {
		lastYield.Store(now)
		runtime.Gosched()
	}
}
