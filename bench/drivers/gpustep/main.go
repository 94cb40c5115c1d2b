// Command gpustep times training on a GPU, for docs/performance.md: the step of a
// perceptron, which gpustep.py takes in PyTorch, with -kfac that step with K-FAC, or with -sync a Synchronizer alone.
// Start it with "lbcomm run". It uses only the public API.
//
// A time is the median on rank 0.
package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/engine/cuda"
	"github.com/lbcomm/lbcomm/lbcomm"
	"github.com/lbcomm/lbcomm/matrix"
)

var (
	syncOnly = flag.Bool("sync", false, "time a Synchronizer without a model")
	withKFAC = flag.Bool("kfac", false, "precondition the gradients with K-FAC")
)

func main() {
	flag.Parse()
	if err := run(context.Background()); err != nil {
		fmt.Fprintln(os.Stderr, "gpustep:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context) error {
	m, err := lbcomm.Init(ctx, engine.Config{Timeout: time.Minute})
	if err != nil {
		return err
	}
	defer m.Close()
	c := m.World()
	d, err := cuda.OpenFor(c)
	if err != nil {
		return err
	}
	defer d.Close()
	r := &rank{ctx: ctx, comm: c, device: d}
	if r.stream, err = d.NewStream(); err != nil {
		return err
	}
	r.printf("# %s, %d ranks, lbcomm\n", d.Name(), c.Size())
	switch {
	case *syncOnly:
		return r.timeSync()
	case *withKFAC:
		return r.timeKFAC(m)
	}
	return r.timeSteps()
}

// rank is one rank's state. It keeps its first error, so that a step reads as a list of operations.
type rank struct {
	ctx    context.Context
	comm   *engine.Comm
	device *cuda.Device
	stream *cuda.Stream
	err    error
}

func (r *rank) check(err error) { r.err = cmp.Or(r.err, err) }

// tensor is device memory, as a matrix for the library and as a slice for kernels.
type tensor struct {
	*matrix.Dense[float32]
	elements cuda.Slice[float32]
}

// newTensor returns a matrix of the given values, or of zeros if they are nil.
func (r *rank) newTensor(rows, cols int, values []float32) (t tensor) {
	var err error
	t.elements, err = cuda.Alloc[float32](r.device, rows*cols)
	r.check(err)
	t.Dense, err = matrix.WrapDense[float32](r.stream, t.elements.Ptr(), rows, cols, cols)
	r.check(err)
	if values != nil {
		r.check(cuda.Upload(t.elements, values, r.stream))
	}
	return t
}

// noise returns n numbers between -scale/2 and scale/2. gpustep.py makes the same.
func noise(n, seed int, scale float64) []float32 {
	values := make([]float32, n)
	for i := range values {
		h := uint32(i+seed<<24) * 0x45d9f3b
		h = (h ^ h>>16) * 0x45d9f3b
		values[i] = float32((float64(h^h>>16)/(1<<32) - 0.5) * scale)
	}
	return values
}

// median returns the time of one call of f, over rounds of so many calls and one Sync.
func (r *rank) median(rounds, calls int, f func()) time.Duration {
	const warmUp = 2
	times := make([]time.Duration, warmUp+rounds)
	for i := 0; i < len(times) && r.err == nil; i++ {
		r.check(r.comm.Barrier(r.ctx))
		start := time.Now()
		for range calls {
			f()
		}
		r.check(r.stream.Sync(r.ctx))
		times[i] = time.Since(start) / time.Duration(calls)
	}
	return slices.Sorted(slices.Values(times[warmUp:]))[rounds/2]
}

func (r *rank) printf(format string, args ...any) {
	if r.err == nil && r.comm.Rank() == 0 {
		fmt.Printf(format, args...)
	}
}
