package cuda_test

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gonum.org/v1/gonum/blas"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/engine/cuda"
	"github.com/lbcomm/lbcomm/internal/gpu/driver"
	"github.com/lbcomm/lbcomm/internal/gpu/dynlib"
	"github.com/lbcomm/lbcomm/internal/gpu/nvtx"
	"github.com/lbcomm/lbcomm/internal/testing/fakegpu"
	"github.com/lbcomm/lbcomm/internal/testing/gputest"
	"github.com/lbcomm/lbcomm/internal/testing/procs"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
	"github.com/lbcomm/lbcomm/matrix"
)

// These tests act as another library in the process.

// besideACapture has rank 0 capture a graph on a stream while all ranks go on with theirs.
// begin returns a function that ends the capture, and reports whether it is intact.
func besideACapture(r *gputest.Rank, begin func(stream uintptr) (end func() error)) {
	theirs, captured, alone := r.NewStream(), r.Filled(10, 1), r.Dup()
	defer alone.Close()
	a, err := matrix.NewDenseOn[float32](theirs, 3, 3)
	require.NoError(r, err)
	c, err := matrix.NewDenseOn[float32](theirs, 3, 3)
	require.NoError(r, err)
	end := func() error { return nil }
	if r.Comm.Rank() == 0 {
		end = begin(theirs.Handle())
		r.Scale(captured, 2, theirs)
		require.NoError(r, matrix.LocalGemm(blas.NoTrans, blas.NoTrans, 1, a, a, 0, c))
	}
	require.NoError(r, r.Comm.Barrier(r.Ctx))
	x := r.Filled(1000, r.Own())
	sum(r, x)
	r.RequireAll(x, r.Total())
	require.NoError(r, x.Free())
	_, _, err = r.Device.Memory()
	require.NoError(r, errors.Join(err, r.Comm.Barrier(r.Ctx)))

	refusals := []error{errors.Join(cuda.AllReduce(r.Ctx, alone, captured, captured, engine.Sum, theirs), theirs.Sync(r.Ctx))}
	if r.Comm.Rank() == 0 {
		refusals = append(refusals, theirs.Sync(r.Ctx), theirs.Wait(r.Stream), r.Stream.Wait(theirs), cuda.Send(r.Ctx, r.Comm, captured, 0, 0, theirs),
			matrix.LocalGemm(blas.NoTrans, blas.NoTrans, 1, a, a, 0, c, matrix.BF16))
	}
	for _, err := range refusals {
		assert.ErrorIs(r, err, engine.ErrInvalid)
		assert.ErrorContains(r, err, "capturing a graph")
	}
	require.NoError(r, errors.Join(r.Comm.Barrier(r.Ctx), end(), r.Comm.Barrier(r.Ctx)))
}

func TestGraphCapture(t *testing.T) {
	machine := gputest.UseFake(t)
	gputest.Goroutines(t, reproducible, oneNode(0, 0), func(r *gputest.Rank) {
		besideACapture(r, func(stream uintptr) func() error {
			machine.Capture(driver.Stream(stream), true)
			return func() error {
				machine.Capture(driver.Stream(stream), false)
				return nil
			}
		})
	})
}

// cu calls the driver. Pointers must be converted in the argument list.
//
//go:uintptrescapes
func cu(name string, args ...uintptr) error {
	library, err := dynlib.Open("libcuda.so.1")
	if err != nil {
		return err
	}
	if result := library.Lookup(name).Call(args...); result != 0 {
		return fmt.Errorf("%s returned %d", name, result)
	}
	return nil
}

func besideARealCapture(r *gputest.Rank) {
	besideACapture(r, func(stream uintptr) func() error {
		begun, ending, ended := make(chan error), make(chan struct{}), make(chan error)
		go func() {
			const globalMode = 0 // in which other threads' calls can destroy the capture
			runtime.LockOSThread()
			var device, context, graph uintptr
			begun <- errors.Join(cu("cuDevicePrimaryCtxRetain", uintptr(unsafe.Pointer(&context)), device),
				cu("cuCtxSetCurrent", context), cu("cuStreamBeginCapture_v2", stream, globalMode))
			<-ending
			ended <- errors.Join(cu("cuStreamEndCapture", stream, uintptr(unsafe.Pointer(&graph))),
				cu("cuGraphDestroy", graph), cu("cuDevicePrimaryCtxRelease_v2", device))
		}()
		require.NoError(r, <-begun)
		return func() error {
			close(ending)
			return <-ended
		}
	})
}

var captures = gputest.Program("capture", besideARealCapture)

func TestGraphCaptureOnTheGPU(t *testing.T) {
	gputest.NeedGPU(t)
	gputest.Goroutines(t, reproducible, oneNode(0, 0), besideARealCapture)
	require.NoError(t, gputest.Processes(t, captures, []int{0, 0}, reproducibleEnv).Wait(testkit.Context(t)))
}

func TestPartlyMappedMemoryOnTheGPU(t *testing.T) {
	gputest.NeedGPU(t)
	gputest.Goroutines(t, reproducible, oneNode(0), func(r *gputest.Rank) {
		const page, floats = 2 << 20, 2 << 20 / 4
		var base uintptr
		properties := [8]int32{0: 1, 2: 1} // a CUmemAllocationProp for pinned memory on GPU 0
		access := [3]int32{0: 1, 2: 3}     // a CUmemAccessDesc that lets it read and write
		// Of six pages, the first two and the fourth can be used. The fifth is mapped without access.
		require.NoError(r, r.Library().Do(func() error {
			err := cu("cuMemAddressReserve", uintptr(unsafe.Pointer(&base)), 6*page, 0, 0, 0)
			for _, i := range []uintptr{0, 1, 3, 4} {
				var handle uintptr
				err = errors.Join(err, cu("cuMemCreate", uintptr(unsafe.Pointer(&handle)), page, uintptr(unsafe.Pointer(&properties)), 0))
				err = errors.Join(err, cu("cuMemMap", base+i*page, page, 0, handle, 0), cu("cuMemRelease", handle))
				if i != 4 {
					err = errors.Join(err, cu("cuMemSetAccess", base+i*page, page, uintptr(unsafe.Pointer(&access)), 1))
				}
			}
			return err
		}))
		whole, x := cuda.Wrap[float32](r.Device, base, 6*floats), r.Filled(6*floats, 1)
		for _, pages := range [][2]int{{0, 3}, {0, 4}, {2, 3}, {3, 5}} {
			from, to := pages[0]*floats, pages[1]*floats
			assert.ErrorIs(r, cuda.Copy(whole.Slice(from, to), x.Slice(from, to), r.Stream), engine.ErrInvalid, pages)
		}
		require.NoError(r, cuda.Copy(whole.Slice(1, 2*floats), x.Slice(1, 2*floats), r.Stream))
		r.RequireAll(whole.Slice(1, 2*floats), 1)
	})
}

func TestMuchSharedMemoryOnTheGPU(t *testing.T) {
	gputest.NeedGPU(t)
	gputest.Goroutines(t, reproducible, oneNode(0), func(r *gputest.Rank) {
		module, err := r.Device.LoadPTX(gputest.PTX)
		require.NoError(r, err)
		scale, err := module.Kernel("scale")
		require.NoError(r, err)
		x := r.Filled(10, 1)
		launch := func(sharedBytes int) error {
			g := gputest.OneBlock
			g.SharedBytes = sharedBytes
			return scale.Launch(r.Stream, g, cuda.Scalar(int32(10)), x, cuda.Scalar(float32(2)))
		}
		require.NoError(r, errors.Join(launch(49<<10), launch(64<<10))) // the least that a supported GPU has
		assert.Error(r, launch(1<<20))
		r.RequireAll(x, 4)
	})
}

var profiled = procs.Define("profiled", func(ctx context.Context, _ []string) error {
	return engine.RunLocal(ctx, 1, engine.Config{}, func(ctx context.Context, c *engine.Comm) error {
		defer c.Span("step").End()
		d, err := gputest.OpenOn(new(fakegpu.Machine), 0)
		if err != nil {
			return err
		}
		defer d.Close()
		s, _ := d.NewStream() // its use would fail
		x, _ := cuda.Alloc[float32](d, 1)
		return errors.Join(cuda.AllReduce(ctx, c, x, x, engine.Sum, s), s.Sync(ctx))
	})
})

func TestProfilerSeesCallsAndSpans(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("profilers are loaded only on Linux")
	}
	ctx, library := testkit.Context(t), filepath.Join(t.TempDir(), "profiler.so")
	if out, err := exec.CommandContext(ctx, "cc", "-shared", "-fPIC", "-o", library, "testdata/profiler.c").CombinedOutput(); err != nil {
		t.Skipf("needs a C compiler: %v %s", err, out)
	}
	job := procs.Start(t, procs.Spec{Program: profiled, Size: 1, Env: func(int) []string { return []string{nvtx.Variable + "=" + library} }})
	require.NoError(t, job.Wait(ctx))
	assert.Contains(t, job[0].Output(), "start 1 step\nstart 2 lbcomm allreduce\nend 2\nend 1\n")
}
