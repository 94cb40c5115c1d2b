//go:build mpi

package mpi

import (
	"runtime"
	"sync/atomic"
	"time"

	"github.com/lbcomm/lbcomm/internal/core/meter/trace"
	"github.com/lbcomm/lbcomm/internal/cores"
)

// When Go's monitor thread takes the processor from a goroutine that is in C, it
// goes on to wake every 20 µs for a while. On a rank that the launcher has bound to
// one core, that slows a collective by a fifth or more. So the back end gives it
// neither of its two reasons.

// keepProcessorIdle removes the first reason, which is that no other processor is idle.
func keepProcessorIdle() { cores.ReserveProcessor() }

// yieldEvery is counted by the wall clock, so that ranks yield in the same call
// rather than hold each other up in turn.
const yieldEvery = 8 * time.Millisecond

var nextYield atomic.Int64 // by trace.Now

// renewTimeSlice removes the second reason, which is that the goroutine has run for
// 10 ms. It returns the time, which it has to read anyway.
func renewTimeSlice() time.Duration {
	now := trace.Now()
	if now < time.Duration(nextYield.Load()) {
		return now
	}
	nextYield.Store(int64(now + yieldEvery - time.Duration(time.Now().UnixNano())%yieldEvery))
	runtime.Gosched()
	return trace.Now()
}
