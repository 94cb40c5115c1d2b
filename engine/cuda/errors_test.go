package cuda_test

import (
	"context"
	"errors"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/engine/cuda"
	"github.com/lbcomm/lbcomm/internal/backend"
	"github.com/lbcomm/lbcomm/internal/testing/fakegpu"
	"github.com/lbcomm/lbcomm/internal/testing/gputest"
	"github.com/lbcomm/lbcomm/internal/testing/procs"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

// onFakeAndGPU runs test on goroutine ranks of one GPU.
func onFakeAndGPU(t *testing.T, ranks int, test func(*gputest.Rank)) {
	for name, prepare := range map[string]func(testing.TB){"fake": func(t testing.TB) { gputest.UseFake(t) }, "real": gputest.NeedGPU} {
		t.Run(name, func(t *testing.T) {
			prepare(t)
			gputest.Goroutines(t, reproducible, oneNode(make([]int, ranks)...), test)
		})
	}
}

func errorOf[V any](_ V, err error) error { return err }

func TestWithoutADriver(t *testing.T) {
	_, err := cuda.Count()
	if err == nil {
		t.Skip("there is a GPU")
	}
	assert.ErrorIs(t, err, cuda.ErrUnavailable)
	assert.ErrorIs(t, errorOf(cuda.Open(0)), cuda.ErrUnavailable)
}

var blind = procs.Define("blind", func(context.Context, []string) error { return errorOf(cuda.Open(0)) })

func TestWithTheGPUHidden(t *testing.T) {
	gputest.NeedGPU(t)
	job := procs.Start(t, procs.Spec{Program: blind, Size: 1, Env: func(int) []string { return []string{"CUDA_VISIBLE_DEVICES="} }})
	assert.ErrorContains(t, job.Wait(testkit.Context(t)), "no usable GPU")
}

func TestBadArgumentsOnAGPU(t *testing.T) {
	onFakeAndGPU(t, 1, func(r *gputest.Rank) {
		d, s := r.Device, r.Stream
		x, freed := alloc(r, 10), alloc(r, 10)
		require.NoError(r, freed.Free())
		module, err := d.LoadPTX(gputest.PTX)
		require.NoError(r, err)
		scale, err := module.Kernel("scale")
		require.NoError(r, err)
		n, factor := cuda.Scalar(int32(10)), cuda.Scalar(float32(2))
		fresh := func() *engine.Comm {
			c := r.Dup()
			r.Cleanup(c.Close)
			return c
		}
		wrap := func(ptr uintptr, n int) error { return cuda.Copy(x, cuda.Wrap[float32](d, ptr, n), s) }

		for text, err := range map[string]error{
			"there is no GPU -1":              errorOf(gputest.Open(-1)),
			"there is no GPU 1000":            errorOf(gputest.Open(1000)),
			"the Device is nil":               errorOf(cuda.Alloc[int](nil, 1)),
			"cannot allocate -1 elements":     errorOf(cuda.Alloc[int](d, -1)),
			"cannot allocate 9223372036":      errorOf(cuda.Alloc[int](d, math.MaxInt)),
			"the Stream is nil":               cuda.Upload(x, make([]float32, 10), nil),
			"dst has 10 elements and src 9":   cuda.Upload(x, make([]float32, 9), s),
			"dst has 11 elements and src 10":  cuda.Download(make([]float32, 11), x, s),
			"src: the device memory has been": cuda.Download(make([]float32, 10), freed, s),
			"cuda.Free: the device memory":    freed.Free(),
			"starts 4 bytes into":             x.Slice(1, 5).Free(),
			"freed by the library":            cuda.Wrap[float32](d, x.Ptr(), 10).Free(),
			"dst and src overlap":             cuda.Copy(x.Slice(0, 5), x.Slice(4, 9), s),
			"is not device memory":            wrap(4096, 10),
			"is not aligned for float32":      wrap(x.Ptr()+1, 10),
			"overrun their allocation":        wrap(x.Ptr()+4, 10),
			"with a length of -1":             wrap(x.Ptr(), -1),
			"cudaStreamPerThread":             d.WrapStream(2).Sync(r.Ctx),
			"the context is nil":              s.Sync(nil), //nolint:staticcheck // the mistake under test
			"the Module is nil":               errorOf((*cuda.Module)(nil).Kernel("scale")),
			"the Kernel is nil":               (*cuda.Kernel)(nil).Launch(s, gputest.OneBlock),
			"is not PTX":                      errorOf(d.LoadPTX("kernels.ptx")),
			`no kernel "scales"`:              errorOf(module.Kernel("scales")),
			"of [4 8 4] bytes, but got [8 8":  scale.Launch(s, gputest.OneBlock, cuda.Scalar(10), x, factor),
			"but got [4 8]":                   scale.Launch(s, gputest.OneBlock, n, x),
			"argument 2 of kernel scale":      scale.Launch(s, gputest.OneBlock, n, x, nil),
			"argument 1: the device memory":   scale.Launch(s, gputest.OneBlock, n, freed, factor),
			"a block needs a thread":          scale.Launch(s, cuda.Geometry{Grid: cuda.Dim{X: 1}}, n, x, factor),
			"communicator is nil":             cuda.Broadcast(r.Ctx, nil, x, 0, s),
			"on rank 0 the Stream is nil":     cuda.Broadcast(r.Ctx, fresh(), x, 0, nil),
			"the root is 1":                   cuda.Broadcast(r.Ctx, fresh(), x, 1, s),
			"the operator is Xor":             cuda.AllReduce(r.Ctx, fresh(), x, x, engine.Xor, s),
			"the destination is rank 1":       cuda.Send(r.Ctx, r.Comm, x, 1, 0, s),
			"the tag is -5":                   errorOf(cuda.SendRecv(r.Ctx, r.Comm, x, x, 0, 0, 0, -5, s)),
			"the source is rank 7":            errorOf(cuda.SendRecv(r.Ctx, r.Comm, x, x, 7, 0, 0, 0, s)),
		} {
			assert.ErrorIs(r, err, engine.ErrInvalid, text)
			assert.ErrorContains(r, err, text)
			assert.ErrorAs(r, err, new(*engine.OpError), text)
		}
		assert.ErrorContains(r, scale.Launch(s, cuda.Geometry{Grid: cuda.Dim{X: 1}, Block: cuda.Dim{X: 5000}}, n, x, factor), "kernel scale with")
		assert.ErrorIs(r, errorOf(cuda.Alloc[byte](d, 1<<42)), cuda.ErrOutOfMemory)
		assert.Panics(r, func() { x.Slice(5, 11) })

		sum(r, x) // none of that has done harm
		r.RequireAll(x, 0)
	})
}

func TestFaultyPTXOnTheGPU(t *testing.T) {
	gputest.NeedGPU(t)
	d, err := cuda.Open(0)
	require.NoError(t, err)
	defer d.Close()
	assert.ErrorContains(t, errorOf(d.LoadPTX(".version 7.7\n.target sm_75\nnonsense\n")), "line 3")
}

func TestUseAfterCloseOnAGPU(t *testing.T) {
	onFakeAndGPU(t, 1, func(r *gputest.Rank) {
		d, err := gputest.Open(0)
		require.NoError(r, err)
		s, _ := d.NewStream()
		x, _ := cuda.Alloc[float32](d, 10)
		module, _ := d.LoadPTX(gputest.PTX)
		scale, _ := module.Kernel("scale")
		closed := r.Dup()
		require.NoError(r, errors.Join(closed.Close(), d.Close(), d.Close(), s.Close(), module.Close()))

		own := alloc(r, 10)
		for i, err := range []error{
			errorOf(d.NewStream()), errorOf(cuda.Alloc[int](d, 1)), errorOf(module.Kernel("scale")), d.WrapStream(0).Sync(r.Ctx), x.Free(),
			s.Sync(r.Ctx), s.Wait(r.Stream), r.Stream.Wait(s), cuda.Copy(own, own, s),
			scale.Launch(r.Stream, gputest.OneBlock, cuda.Scalar(int32(10)), own, cuda.Scalar(float32(2))),
			r.Outcome(cuda.Broadcast(r.Ctx, closed, own, 0, r.Stream)), cuda.Send(r.Ctx, closed, own, 0, 0, r.Stream),
		} {
			assert.ErrorIs(r, err, engine.ErrClosed, i)
		}
		assert.ErrorContains(r, cuda.Copy(own, x, r.Stream), "has been freed")
	})
}

func TestFailuresReachWhatDependsOnThem(t *testing.T) {
	gputest.UseFake(t)
	gputest.Goroutines(t, reproducible, oneNode(0, 1), func(r *gputest.Rank) {
		c, x := r.Dup(), alloc(r, 10)
		defer c.Close()
		if r.Comm.Rank() == 0 {
			after := r.NewStream()
			require.NoError(r, cuda.Broadcast(r.Ctx, c, x, 0, r.Stream))
			require.NoError(r, after.Wait(r.Stream))
			impatient, cancel := context.WithTimeout(r.Ctx, time.Millisecond)
			defer cancel()
			assert.ErrorIs(r, r.Stream.Sync(impatient), context.DeadlineExceeded)
			assert.NoError(r, c.Err(), "a Sync that gives up leaves the call alone")

			c.Abort(nil)
			assert.ErrorIs(r, cuda.Download(make([]float32, 10), x, r.Stream), engine.ErrAborted)
			assert.ErrorIs(r, after.Close(), engine.ErrAborted)
			assert.ErrorIs(r, r.Stream.Sync(r.Ctx), engine.ErrAborted)
		}
		sum(r, x) // the stream goes on
	})
}

func TestSyncReportsTheCallThatSharesItsDeadline(t *testing.T) {
	gputest.UseFake(t)
	gputest.Goroutines(t, reproducible, oneNode(0, 1), func(r *gputest.Rank) {
		c, x := r.Dup(), alloc(r, 10)
		defer c.Close()
		if r.Comm.Rank() == 0 {
			ctx, pass := testkit.DeadlineOnDemand()
			require.NoError(r, errors.Join(cuda.Broadcast(ctx, c, x, 0, r.Stream), cuda.Broadcast(ctx, c, x, 0, r.Stream)))
			time.AfterFunc(20*time.Millisecond, pass)
			var failure *engine.OpError
			require.ErrorAs(r, r.Stream.Sync(ctx), &failure)
			assert.Equal(r, "broadcast", failure.Op)
			assert.ErrorIs(r, failure, context.DeadlineExceeded)
		}
		require.NoError(r, r.Comm.Barrier(r.Ctx))
		_ = r.Stream.Sync(r.Ctx) // the second call may have been left
	})
}

func TestCommunicatorClosesWhileItsCallIsQueued(t *testing.T) {
	gputest.UseFake(t)
	gputest.Goroutines(t, reproducible, oneNode(0, 1), func(r *gputest.Rank) {
		behind, gate, x := r.Dup(), r.Dup(), alloc(r, 10)
		defer gate.Close()
		if r.Comm.Rank() == 1 {
			require.NoError(r, errors.Join(gate.Barrier(r.Ctx), behind.Close()))
			sum(r, x)
			return
		}
		require.NoError(r, cuda.AllReduce(r.Ctx, r.Comm, x, x, engine.Sum, r.Stream))
		require.NoError(r, cuda.AllReduce(r.Ctx, behind, x, x, engine.Sum, r.Stream))
		require.NoError(r, errors.Join(behind.Close(), gate.Barrier(r.Ctx)))
		assert.ErrorIs(r, r.Stream.Sync(r.Ctx), engine.ErrClosed)
	})
}

func TestCallRunsWithoutTheSyncThatWasExpected(t *testing.T) {
	gputest.UseFake(t)
	gputest.Goroutines(t, reproducible, oneNode(0), func(r *gputest.Rank) {
		x := alloc(r, 1)
		for range 20 {
			sum(r, x)
		}
		require.NoError(r, cuda.AllReduce(r.Ctx, r.Comm, x, x, engine.Sum, r.Stream))
		require.NoError(r, r.Comm.Barrier(r.Ctx)) // it is behind the call
	})
}

func TestAnotherLibrarysStreamLearnsOfAFailureAtOnce(t *testing.T) {
	gputest.UseFake(t)
	gputest.Goroutines(t, reproducible, oneNode(0), func(r *gputest.Rank) {
		c, x := r.Dup(), alloc(r, 1)
		defer c.Close()
		c.Abort(nil)
		require.NoError(r, cuda.AllReduce(r.Ctx, c, x, x, engine.Sum, r.Stream))
		for range 2 { // while the call may be queued, and after it has ended
			assert.ErrorIs(r, r.Device.WrapStream(0).Wait(r.Stream), engine.ErrAborted)
		}
		assert.ErrorIs(r, r.Stream.Sync(r.Ctx), engine.ErrAborted)
	})
}

func TestOutOfMemoryInACallFailsAllRanks(t *testing.T) {
	gputest.UseFake(t)
	gputest.Goroutines(t, reproducible, oneNode(0, 1), func(r *gputest.Rank) {
		x := alloc(r, fakegpu.Capacity/4*3/8) // in place, each rank needs as much again
		c := r.Dup()                          // which also waits for the other rank's memory
		defer c.Close()
		assert.ErrorContains(r, r.Outcome(cuda.AllToAll(r.Ctx, c, x, x, r.Stream)), "out of memory")
	})
}

func TestMemoryOfAnotherDevice(t *testing.T) {
	gputest.UseFake(t)
	gputest.Goroutines(t, reproducible, oneNode(0), func(r *gputest.Rank) {
		other, err := gputest.Open(secondGPU)
		require.NoError(r, err)
		defer other.Close()
		x, _ := cuda.Alloc[int](other, 1)
		assert.ErrorContains(r, cuda.Broadcast(r.Ctx, r.Comm, x, 0, r.Stream), "on GPU 8, but the stream is on GPU 0")
	})
}

func TestNCCLMustBeImported(t *testing.T) {
	gputest.UseFake(t)
	backend.Register[any](backend.NCCL, nil) // UseFake has done what the import would
	gputest.Goroutines(t, engine.Config{GPUBackend: "nccl"}, oneNode(0, secondGPU), func(r *gputest.Rank) {
		assert.ErrorContains(r, cuda.Broadcast(r.Ctx, r.Comm, alloc(r, 1), 0, r.Stream), `import _ "github.com/lbcomm/lbcomm/engine/nccl"`)
	})
}
