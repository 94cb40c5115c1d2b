//go:build linux

package main

import (
	"context"
	"errors"
	"os"
	"runtime/debug"
	"time"

	"github.com/lbcomm/lbcomm/bench/internal/harness"
	"github.com/lbcomm/lbcomm/engine"
)

// A meter times steps on all ranks. After the first failure it does nothing.
type meter struct {
	ctx  context.Context
	comm *engine.Comm
	peak float64 // the most bytes by which a step has raised the resident memory of a rank
	err  error
}

// alone returns the seconds that rank 0 takes for f.
func (m *meter) alone(f func() error) (seconds float64) {
	if m.err == nil {
		m.err = m.comm.Barrier(m.ctx)
	}
	if m.err == nil && m.comm.Rank() == 0 {
		start := time.Now()
		m.err = f()
		seconds = time.Since(start).Seconds()
	}
	return seconds
}

// together returns the seconds that the slowest rank takes for f.
func (m *meter) together(f func() error) float64 {
	if m.err != nil {
		return 0
	}
	debug.FreeOSMemory()
	resetErr := os.WriteFile("/proc/self/clear_refs", []byte("5"), 0) // sets the peak to the present
	before, beforeErr := harness.Memory("status", "VmHWM")
	if m.err = errors.Join(resetErr, beforeErr, m.comm.Barrier(m.ctx)); m.err != nil {
		return 0
	}
	start := time.Now()
	if m.err = f(); m.err != nil {
		return 0
	}
	seconds := time.Since(start).Seconds()
	after, err := harness.Memory("status", "VmHWM")
	worst := []float64{seconds, after - before}
	m.err = errors.Join(err, engine.AllReduce(m.ctx, m.comm, worst, worst, engine.Max))
	m.peak = max(m.peak, worst[1])
	return worst[0]
}
