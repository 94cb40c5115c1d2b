//go:build linux

// Costs measures what lbcomm uses besides time, and how well it overlaps with computation. It runs under a launcher.
//
//	usage:  costs allocations|memory|waiting|scaling|progress|hidden auto|shm|tcp
//	output: cost,ranks,0,value
//
// The value is the largest over the ranks.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"syscall"
	"time"

	"github.com/lbcomm/lbcomm/bench/internal/harness"
	"github.com/lbcomm/lbcomm/engine"
)

const (
	mib     = 1 << 20
	large   = 64 * mib / 4 // in elements
	largest = 640 * mib / 4
)

// rank is a process that has joined the job.
type rank struct {
	*engine.Comm
	dst, src   []float32
	beforeInit float64 // its resident bytes, buffers included
}

var costs = map[string]struct {
	elements int
	measure  func(context.Context, rank) (float64, error)
}{
	"allocations": {mib, allocations},
	"memory":      {largest, memory},
	"waiting":     {1, waiting},
	"scaling":     {largest, scaling},
	"progress":    {16 * mib / 4, progress},
	"hidden":      {layers * layerElements, hidden},
}

func main() {
	log.SetFlags(0)
	if len(os.Args) != 3 || costs[os.Args[1]].measure == nil {
		log.Fatal("usage: costs allocations|memory|waiting|scaling|progress|hidden auto|shm|tcp")
	}
	if err := run(context.Background(), os.Args[1], os.Args[2]); err != nil {
		log.Fatal("costs: ", err)
	}
}

func run(ctx context.Context, name, transport string) (err error) {
	cost := costs[name]
	r := rank{dst: slices.Repeat([]float32{1}, cost.elements), src: slices.Repeat([]float32{1}, cost.elements)}
	debug.FreeOSMemory()
	r.beforeInit, err = resident()
	if err != nil {
		return err
	}
	r.Comm, err = engine.Init(ctx, engine.Config{Transport: transport})
	if err != nil {
		return err
	}
	defer r.Close()
	value, err := cost.measure(ctx, r)
	if err != nil {
		return err
	}
	runtime.KeepAlive(r)
	worst := []float64{value}
	if err := engine.AllReduce(ctx, r.Comm, worst, worst, engine.Max); err != nil {
		return err
	}
	if r.Rank() == 0 {
		fmt.Printf("%s,%d,0,%.4f\n", name, r.Size(), worst[0])
	}
	return nil
}

// calls returns one of each blocking call, on about n elements.
func (r rank) calls(ctx context.Context, n int) []func() error {
	c, block := r.Comm, max(1, n/r.Size())
	dst, src := r.dst[:block*r.Size()], r.src[:block*r.Size()]
	even := engine.Blocks{Counts: slices.Repeat([]int{block}, r.Size())}
	next, previous := (r.Rank()+1)%r.Size(), (r.Rank()+r.Size()-1)%r.Size()
	return []func() error{
		func() error { return c.Barrier(ctx) },
		func() error { return engine.AllReduce(ctx, c, dst, src, engine.Sum) },
		func() error { return engine.Reduce(ctx, c, dst, src, engine.Sum, 0) },
		func() error { return engine.Broadcast(ctx, c, dst, 0) },
		func() error { return engine.ReduceScatter(ctx, c, dst[:block], src, engine.Sum) },
		func() error { return engine.AllGather(ctx, c, dst, src[:block]) },
		func() error { return engine.Gather(ctx, c, dst, src[:block], 0) },
		func() error { return engine.Scatter(ctx, c, dst[:block], src, 0) },
		func() error { return engine.AllToAll(ctx, c, dst, src) },
		func() error { return engine.AllToAllV(ctx, c, dst, src, even, even) },
		func() error {
			_, err := engine.SendRecv(ctx, c, dst, src, previous, 0, next, 0)
			return err
		},
	}
}

func repeat(times int, call func() error) error {
	for range times {
		if err := call(); err != nil {
			return err
		}
	}
	return nil
}

// allocations returns the allocations a call of the worst operation and size, after a
// warm-up. Like testing.AllocsPerRun it rounds down, as it counts the whole process's.
func allocations(ctx context.Context, r rank) (worst float64, err error) {
	const times = 100
	for _, n := range []int{2, 1 << 10, 64 << 10, len(r.dst)} {
		for _, call := range r.calls(ctx, n) {
			var before, after runtime.MemStats
			warmErr := repeat(times, call)
			runtime.ReadMemStats(&before)
			err := repeat(times, call)
			runtime.ReadMemStats(&after)
			if err := errors.Join(warmErr, err); err != nil {
				return 0, err
			}
			worst = max(worst, float64((after.Mallocs-before.Mallocs)/times))
		}
	}
	return worst, nil
}

// memory returns the most MiB that the process gains from Init on, through every operation
// at every size. A shared page is divided among its users, and sockets' buffers do not count.
func memory(ctx context.Context, r rank) (float64, error) {
	for _, n := range []int{2, 1 << 10, 64 << 10, mib, largest} {
		for _, call := range r.calls(ctx, n) {
			if err := call(); err != nil {
				return 0, err
			}
		}
	}
	now, err := resident()
	// What was taken and given back shows in the high-water mark.
	peak, peakErr := harness.Memory("status", "VmHWM")
	current, currentErr := harness.Memory("status", "VmRSS")
	return (now + max(0, peak-current) - r.beforeInit) / mib, errors.Join(err, peakErr, currentErr)
}

// waiting returns the percentage of a core that the ranks use while rank 0 is 2 s late.
func waiting(ctx context.Context, r rank) (float64, error) {
	if err := r.Barrier(ctx); err != nil {
		return 0, err
	}
	var before, after syscall.Rusage
	start, beforeErr := time.Now(), syscall.Getrusage(syscall.RUSAGE_SELF, &before)
	if r.Rank() == 0 {
		time.Sleep(2 * time.Second)
	}
	err := engine.AllReduce(ctx, r.Comm, r.dst, r.src, engine.Sum)
	afterErr := syscall.Getrusage(syscall.RUSAGE_SELF, &after)
	used := after.Utime.Nano() + after.Stime.Nano() - before.Utime.Nano() - before.Stime.Nano()
	return 100 * float64(used) / float64(time.Since(start)), errors.Join(err, beforeErr, afterErr)
}

// scaling returns an in-place allreduce's time per byte at 640 MiB over that at 64 MiB,
// as the median of alternating measurements.
func scaling(ctx context.Context, r rank) (float64, error) {
	timed := func(n int) (float64, error) {
		barrierErr := r.Barrier(ctx)
		start := time.Now()
		err := repeat(largest/n, func() error { return engine.AllReduce(ctx, r.Comm, r.dst[:n], r.dst[:n], engine.Sum) })
		return time.Since(start).Seconds(), errors.Join(barrierErr, err)
	}
	ratios := make([]float64, 5)
	for i := range ratios {
		inParts, partsErr := timed(large)
		atOnce, err := timed(largest)
		if err := errors.Join(partsErr, err); err != nil {
			return 0, err
		}
		ratios[i] = atOnce / inParts
	}
	return harness.Median(ratios), nil
}

// resident returns the bytes of this process's data.
func resident() (float64, error) {
	private, privateErr := harness.Memory("smaps_rollup", "Pss_Anon")
	shared, err := harness.Memory("smaps_rollup", "Pss_Shmem")
	return private + shared, errors.Join(privateErr, err)
}
