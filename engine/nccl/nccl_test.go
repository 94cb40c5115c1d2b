package nccl_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gonum.org/v1/gonum/blas"

	"github.com/lbcomm/lbcomm/async"
	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/engine/cuda"
	_ "github.com/lbcomm/lbcomm/engine/nccl"
	"github.com/lbcomm/lbcomm/internal/gpu/libnccl"
	"github.com/lbcomm/lbcomm/internal/testing/fakegpu"
	"github.com/lbcomm/lbcomm/internal/testing/gputest"
	"github.com/lbcomm/lbcomm/internal/testing/procs"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
	"github.com/lbcomm/lbcomm/matrix"
)

func TestMain(m *testing.M) {
	procs.Serve()
	testkit.Main(m)
}

// ownGPUs places each rank on a fake GPU of its own.
func ownGPUs(n int) (places []gputest.Place) {
	for rank := range n {
		places = append(places, gputest.Place{Ordinal: rank * fakegpu.ProcessesPerGPU})
	}
	return places
}

func TestConformanceOnTheFake(t *testing.T) {
	for _, reproducible := range testkit.Cases([]bool{false}, true) {
		ranks := map[bool]int{false: 2, true: 3}[reproducible]
		t.Run(fmt.Sprint("reproducible=", reproducible), func(t *testing.T) {
			gputest.UseFake(t)
			gputest.Goroutines(t, engine.Config{GPUBackend: "nccl", Reproducible: reproducible}, ownGPUs(ranks), gputest.Succeed)
		})
	}
}

func TestNCCLCarriesTheDataAndReducesWhereItMay(t *testing.T) {
	for reproducible, reductions := range map[bool]int{false: 4, true: 2} {
		machine := gputest.UseFake(t)
		gputest.Goroutines(t, engine.Config{GPUBackend: "nccl", Reproducible: reproducible}, ownGPUs(2), func(r *gputest.Rank) {
			floats, _ := cuda.Alloc[float32](r.Device, 100)
			ints, _ := cuda.Alloc[int32](r.Device, 100)
			halves, _ := cuda.Alloc[engine.Float16](r.Device, 100)
			_, err := cuda.SendRecv(r.Ctx, r.Comm, ints, ints, 1-r.Comm.Rank(), 0, 1-r.Comm.Rank(), 0, r.Stream)
			require.NoError(r, r.Outcome(errors.Join(err,
				cuda.AllReduce(r.Ctx, r.Comm, floats, floats, engine.Avg, r.Stream),
				cuda.AllReduce(r.Ctx, r.Comm, floats, floats, engine.Max, r.Stream),
				cuda.AllReduce(r.Ctx, r.Comm, ints, ints, engine.Max, r.Stream),
				cuda.AllReduce(r.Ctx, r.Comm, ints, ints, engine.Avg, r.Stream),
				cuda.AllReduce(r.Ctx, r.Comm, halves, halves, engine.Sum, r.Stream),
			)))
		})
		assert.Equal(t, reductions, machine.Counts().NCCLReductions)
		assert.Zero(t, machine.Counts().BytesDownloaded)
	}
}

func TestKernelsThatHangAreAborted(t *testing.T) {
	calls := map[string]func(context.Context, *gputest.Rank, cuda.Slice[float32]) error{
		"collective": func(ctx context.Context, r *gputest.Rank, x cuda.Slice[float32]) error {
			return cuda.AllReduce(ctx, r.Comm, x, x, engine.Sum, r.Stream)
		},
		"message": func(ctx context.Context, r *gputest.Rank, x cuda.Slice[float32]) error {
			if r.Comm.Rank() == 0 {
				return cuda.Send(ctx, r.Comm, x, 1, 0, r.Stream)
			}
			_, err := cuda.Recv(ctx, r.Comm, x, 0, 0, r.Stream)
			return err
		},
	}
	for name, call := range calls {
		t.Run(name, func(t *testing.T) {
			gputest.UseFake(t).HangNCCL = true
			gputest.Goroutines(t, engine.Config{GPUBackend: "nccl"}, ownGPUs(2), func(r *gputest.Rank) {
				c := r.Dup(engine.WithTimeout(time.Millisecond))
				defer c.Close()
				world := r.Comm
				r.Comm = c
				assert.ErrorIs(r, r.Outcome(call(r.Ctx, r, r.Filled(10, 1))), context.DeadlineExceeded)
				assert.NoError(r, world.Barrier(r.Ctx))
			})
		})
	}
}

func TestCallsThatBlockAreBounded(t *testing.T) {
	machine := gputest.UseFake(t)
	machine.BlockingNCCL = make(chan struct{})
	gputest.Goroutines(t, engine.Config{GPUBackend: "nccl"}, ownGPUs(2), func(r *gputest.Rank) {
		ctx, cancel := context.WithTimeout(r.Ctx, 100*time.Millisecond)
		defer cancel()
		c, x := r.Dup(), r.Filled(10, 1)
		assert.ErrorIs(r, r.Outcome(cuda.AllReduce(ctx, c, x, x, engine.Sum, r.Stream)), context.DeadlineExceeded)
		assert.NoError(r, errors.Join(c.Close(), r.Comm.Barrier(r.Ctx)))
	})
	close(machine.BlockingNCCL) // the aborts have been waiting for their peers until now
	for ctx := testkit.Context(t); machine.Counts().Live > 0; time.Sleep(time.Millisecond) {
		require.NoError(t, ctx.Err())
	}
}

func TestAThreadThatIsBlockedInTheDriverIsFreed(t *testing.T) {
	machine := gputest.UseFake(t)
	machine.BlockingQueries = true
	gputest.Goroutines(t, engine.Config{GPUBackend: "nccl"}, ownGPUs(2), func(r *gputest.Rank) {
		ctx, cancel := context.WithCancel(r.Ctx)
		defer cancel()
		c, x := r.Dup(), r.Filled(10, 1)
		require.NoError(r, cuda.AllReduce(ctx, c, x, x, engine.Sum, r.Stream))
		awaitKernels(r, machine, 2)
		cancel()
		assert.Error(r, r.Stream.Sync(r.Ctx))
		assert.NoError(r, c.Close())
	})
}

// awaitKernels waits until NCCL has launched so many.
func awaitKernels(r *gputest.Rank, machine *fakegpu.Machine, n int) {
	for machine.Counts().NCCLKernels < n {
		require.NoError(r, r.Ctx.Err())
		time.Sleep(time.Millisecond)
	}
}

// The fake counts each of these calls as a misuse while a kernel waits.
func TestLoadingAndFreeingWaitForKernels(t *testing.T) {
	machine := gputest.UseFake(t)
	gputest.Goroutines(t, engine.Config{GPUBackend: "nccl"}, ownGPUs(2), func(r *gputest.Rank) {
		reversed, err := r.Comm.Split(r.Ctx, 0, -r.Comm.Rank())
		require.NoError(r, err)
		module, err := r.Device.LoadPTX(gputest.PTX)
		require.NoError(r, err)
		product, err := matrix.NewDenseOn[float32](r.NewStream(), 2, 1)
		require.NoError(r, err)
		x, factor := r.Filled(10, 1), product.Slice(1, 2, 0, 1)
		require.NoError(r, r.Outcome(cuda.AllReduce(r.Ctx, reversed, x, x, engine.Sum, r.Stream)))
		require.NoError(r, r.Comm.Barrier(r.Ctx))
		resume := machine.Pause()
		c := r.Dup()
		require.NoError(r, cuda.AllReduce(r.Ctx, c, x, x, engine.Sum, r.Stream))
		awaitKernels(r, machine, 4)

		calls := []*async.Request{
			async.Go(module.Close),
			async.Go(reversed.Close),
			async.Go(func() error {
				_, err := r.Device.LoadPTX(gputest.PTX)
				return err
			}),
			async.Go(func() error {
				d, err := gputest.Open(2 * fakegpu.ProcessesPerGPU)
				return errors.Join(err, d.Close())
			}),
			async.Go(func() error {
				return matrix.LocalGemm(blas.NoTrans, blas.NoTrans, 1, factor, factor, 0, product.Slice(0, 1, 0, 1))
			}),
		}
		time.Sleep(20 * time.Millisecond) // so that, as a rule, they have begun
		assert.Zero(r, machine.Counts().NCCLAborts)
		require.NoError(r, r.Comm.Barrier(r.Ctx))
		resume()
		assert.NoError(r, errors.Join(async.WaitAll(calls...), r.Stream.Sync(r.Ctx), c.Close()))
	})
}

func TestCommunicatorsOfTheSameRanksShareOneOfNCCLs(t *testing.T) {
	machine := gputest.UseFake(t)
	gputest.Goroutines(t, engine.Config{GPUBackend: "nccl"}, ownGPUs(2), func(r *gputest.Rank) {
		use := func(c *engine.Comm, wantJoins int) {
			x, other := r.Filled(10, r.Own()), 1-c.Rank()
			_, err := cuda.SendRecv(r.Ctx, c, x, x, other, 0, other, 0, r.Stream)
			require.NoError(r, errors.Join(err, cuda.AllReduce(r.Ctx, c, x, x, engine.Sum, r.Stream)))
			r.RequireAll(x, r.Total())
			assert.Equal(r, wantJoins, machine.Counts().NCCLJoins)
			require.NoError(r, r.Comm.Barrier(r.Ctx))
		}
		first, second, third := r.Dup(), r.Dup(), r.Dup()
		use(first, 2)
		use(second, 2)
		require.NoError(r, first.Close())
		use(second, 2)

		// Rank 0 closes its last user, so that only rank 1 has it left.
		if r.Comm.Rank() == 0 {
			require.NoError(r, second.Close())
		}
		use(third, 4)
		require.NoError(r, errors.Join(second.Close(), third.Close()))
	})
}

func TestMissingLibrary(t *testing.T) {
	if (libnccl.System{}).Load() == nil {
		t.Skip("NCCL is installed")
	}
	gputest.UseFake(t)
	gputest.UseNCCL(libnccl.System{})
	gputest.Goroutines(t, engine.Config{GPUBackend: "nccl"}, ownGPUs(2), func(r *gputest.Rank) {
		x := r.Filled(10, 1)
		assert.ErrorContains(r, cuda.Broadcast(r.Ctx, r.Comm, x, 0, r.Stream), "CUDA is unavailable: no NCCL")
	})
}

// onOneCard starts processes that NCCL takes for different machines, as it
// refuses two ranks on one GPU.
func onOneCard(t *testing.T, p procs.Program, ranks int, env ...string) procs.Job {
	gputest.NeedGPU(t)
	if err := (libnccl.System{}).Load(); err != nil {
		t.Skip("needs NCCL:", err)
	}
	return gputest.Processes(t, p, make([]int, ranks), func(rank int) []string {
		return append([]string{"LBCOMM_GPU_BACKEND=nccl", "NCCL_HOSTID=host" + strconv.Itoa(rank), "NCCL_SOCKET_IFNAME=lo"}, env...)
	})
}

func TestConformanceOnTheGPU(t *testing.T) {
	for reproducible, ranks := range map[bool]int{false: 2, true: 3} {
		t.Run(fmt.Sprint("reproducible=", reproducible), func(t *testing.T) {
			job := onOneCard(t, gputest.Suite, ranks, fmt.Sprint("LBCOMM_REPRODUCIBLE=", reproducible))
			require.NoError(t, job.Wait(testkit.Context(t)))
		})
	}
}

func TestBlockingModeOnTheGPU(t *testing.T) {
	gputest.KillOne(t, onOneCard(t, gputest.SumForEver, 2, "NCCL_COMM_BLOCKING=1"), 1)
}

func TestKilledProcessOnTheGPU(t *testing.T) {
	gputest.KillOne(t, onOneCard(t, gputest.SumForEver, 2), 1)
}

var refused = gputest.Program("refused", func(r *gputest.Rank) {
	x := r.Filled(10, 1)
	err := r.Outcome(cuda.Broadcast(r.Ctx, r.Comm, x, 0, r.Stream))
	require.ErrorContains(r, err, "NCCL")
	fmt.Println(err)
})

func TestRefusalOfRanksThatShareTheGPU(t *testing.T) {
	job := onOneCard(t, refused, 2, "NCCL_HOSTID=same")
	require.NoError(t, job.Wait(testkit.Context(t)))
	t.Log(job[0].Output())
}
