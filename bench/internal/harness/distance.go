//go:build linux

package harness

import (
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lbcomm/lbcomm/internal/cores"
)

// CoreDistance returns the nanoseconds that a cache line takes from the first core to the second,
// or 0 if it cannot tell. The host of a virtual machine moves its cores, so this can change fivefold
// from one second to the next, and the times of all libraries with it.
func CoreDistance() float64 {
	const batches, trips, stop = 10, 500, -1
	all := slices.Concat(cores.Find()...)
	if len(all) < 2 || runtime.GOMAXPROCS(0) < 2 {
		return 0
	}
	var (
		line    atomic.Int64 // odd while it is the second core's turn
		unbound atomic.Bool
		times   []time.Duration
		threads sync.WaitGroup
	)
	runOn := func(core cores.Core, f func()) {
		threads.Go(func() {
			runtime.LockOSThread() // never undone, so that the bound thread ends with the goroutine
			var set unix.CPUSet
			set.Set(core[0])
			if unix.SchedSetaffinity(0, &set) != nil {
				unbound.Store(true)
			}
			f()
		})
	}
	runOn(all[1], func() {
		for n := line.Load(); n != stop; n = line.Load() {
			if n%2 == 1 {
				line.CompareAndSwap(n, n+1)
			}
		}
	})
	runOn(all[0], func() {
		defer line.Store(stop)
		for begun := time.Now(); len(times) < batches && time.Since(begun) < time.Second/10; {
			start := time.Now()
			for range trips {
				for sent := line.Add(1); line.Load() == sent; {
				}
			}
			times = append(times, time.Since(start))
		}
	})
	threads.Wait()
	if unbound.Load() {
		return 0
	}
	return float64(slices.Min(times)) / (2 * trips)
}
