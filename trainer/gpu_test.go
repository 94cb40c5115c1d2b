package trainer_test

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/engine/cuda"
	"github.com/lbcomm/lbcomm/internal/comm"
	"github.com/lbcomm/lbcomm/internal/testing/gputest"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
	"github.com/lbcomm/lbcomm/matrix"
	"github.com/lbcomm/lbcomm/trainer"
)

// onDevices runs n ranks that share the fake GPU, and then the real one.
func onDevices(t *testing.T, n int, rank func(*gputest.Rank)) {
	t.Run("fake", func(t *testing.T) {
		gputest.UseFake(t)
		gputest.Goroutines(t, engine.Config{}, make([]gputest.Place, n), rank)
	})
	t.Run("GPU", func(t *testing.T) {
		gputest.NeedGPU(t)
		gputest.Goroutines(t, engine.Config{}, make([]gputest.Place, n), rank)
	})
}

// stepOn returns the bits that one step on s leaves in gradients of many shapes, and in
// the padding that every third has. There are more than one launch takes.
func stepOn[T float32 | float64](r *gputest.Rank, s matrix.Stream, cfg trainer.SyncConfig, samples int) (bits []uint64) {
	random := rand.New(rand.NewPCG(1, uint64(r.Comm.Rank())))
	var frames, grads []*matrix.Dense[T]
	for i := range 70 {
		rows, cols, padding := i%4, 1+i%7, max(0, i%3-1)
		if i < 3 {
			rows, cols = 5, 901
		}
		values := make([]T, rows*(cols+padding))
		for k := range values {
			values[k] = T(random.NormFloat64())
		}
		if samples == 0 && rows > 0 {
			values[0] = T(math.NaN())
		}
		frame, err := matrix.NewDenseOn[T](s, rows, cols+padding)
		require.NoError(r, err)
		require.NoError(r, matrix.Copy(r.Ctx, frame, matrix.NewDense(rows, cols+padding, values)))
		frames, grads = append(frames, frame), append(grads, frame.Slice(0, rows, 0, cols))
	}
	sync, err := trainer.NewSynchronizer(r.Ctx, r.Comm, grads, cfg)
	require.NoError(r, err)
	_, err = sync.Begin(r.Ctx, samples)
	require.NoError(r, err)
	require.NoError(r, sync.Ready(grads[1]))
	require.NoError(r, sync.Wait())
	require.NoError(r, sync.Close())
	for _, frame := range frames {
		rows, cols := frame.Dims()
		values := make([]T, rows*cols)
		require.NoError(r, matrix.Copy(r.Ctx, matrix.NewDense(rows, cols, values), frame))
		require.NoError(r, frame.Free())
		for _, v := range values {
			bits = append(bits, math.Float64bits(float64(v)))
		}
	}
	return bits
}

func TestDevicesGiveTheHostsBits(t *testing.T) {
	for _, samples := range [][]int{{2}, {0}, {3, 3}, {2, 5}, {0, 1}} {
		t.Run(fmt.Sprint(samples), func(t *testing.T) {
			onDevices(t, len(samples), func(r *gputest.Rank) {
				n := samples[r.Comm.Rank()]
				for _, cfg := range []trainer.SyncConfig{{}, {BFloat16: true}, {BucketBytes: 4096, InPlace: true}} {
					assert.True(r, slices.Equal(stepOn[float32](r, nil, cfg, n), stepOn[float32](r, r.Stream, cfg, n)), "float32, %+v", cfg)
					assert.True(r, slices.Equal(stepOn[float64](r, nil, cfg, n), stepOn[float64](r, r.Stream, cfg, n)), "float64, %+v", cfg)
				}
			})
		})
	}
}

func scalar(r *gputest.Rank, value float32) *dense {
	m, err := matrix.NewDenseOn[float32](r.Stream, 1, 1)
	require.NoError(r, err)
	require.NoError(r, matrix.Copy(r.Ctx, m, matrix.NewDense(1, 1, []float32{value})))
	return m
}

// beginStep begins a step with one gradient of one element, which is 1 + 2·rank.
func beginStep(ctx context.Context, r *gputest.Rank) (*trainer.Synchronizer[float32], *dense) {
	grad := scalar(r, float32(1+2*r.Comm.Rank()))
	sync, err := trainer.NewSynchronizer(r.Ctx, r.Comm, []*dense{grad}, trainer.SyncConfig{})
	require.NoError(r, err)
	r.Cleanup(sync.Close)
	_, err = sync.Begin(ctx, 1)
	require.NoError(r, err)
	return sync, grad
}

func download(r *gputest.Rank, m *dense) float32 {
	got := matrix.NewDense[float32](1, 1, nil)
	require.NoError(r, matrix.Copy(r.Ctx, got, m))
	return got.At(0, 0)
}

// Rank 1 joins the step only after rank 0's Wait has returned, and its context has ended.
func TestWaitOnDevicesOnlyOrdersTheStream(t *testing.T) {
	onDevices(t, 2, func(r *gputest.Rank) {
		ctx, cancel := context.WithCancel(r.Ctx)
		sync, grad := beginStep(ctx, r)
		if r.Comm.Rank() == 1 {
			require.NoError(r, r.Comm.Barrier(r.Ctx))
		}
		require.NoError(r, sync.Wait())
		cancel()
		require.NoError(r, matrix.Scale(grad, 10, grad))
		if r.Comm.Rank() == 0 {
			require.NoError(r, r.Comm.Barrier(r.Ctx))
		}
		require.NoError(r, sync.Close())
		assert.Equal(r, float32(20), download(r, grad))
	})
}

func TestFailedStepOnDevicesSkipsTheUpdateAndIsReportedOnce(t *testing.T) {
	for _, reporter := range testkit.Cases([]string{"Begin"}, "Sync", "Close") {
		t.Run(reporter, func(t *testing.T) {
			onDevices(t, 2, func(r *gputest.Rank) {
				weight := scalar(r, 7)
				sync, grad := beginStep(r.Ctx, r)
				if r.Comm.Rank() == 1 {
					require.NoError(r, r.Comm.Barrier(r.Ctx))
					require.NoError(r, sync.Close())
					return
				}
				require.NoError(r, sync.Wait())
				require.NoError(r, matrix.AddScaled(weight, weight, -1, grad))
				require.NoError(r, r.Comm.Barrier(r.Ctx))
				var err error
				switch reporter {
				case "Sync":
					err = r.Stream.Sync(r.Ctx)
				case "Begin":
					_, err = sync.Begin(r.Ctx, 1)
				default:
					err = sync.Close()
				}
				assert.ErrorIs(r, err, engine.ErrPeerLost)
				require.NoError(r, matrix.Scale(weight, 2, weight))
				assert.Equal(r, float32(14), download(r, weight))
				_, err = sync.Begin(r.Ctx, 1)
				assert.Error(r, err)
				assert.NoError(r, sync.Close())
			})
		})
	}
}

// failStream leaves a failure on the stream of each of two ranks, and waits for it.
func failStream(r *gputest.Rank) {
	c, x := r.Dup(), r.Filled(2, 0)
	defer c.Close()
	require.NoError(r, cuda.AllReduce(r.Ctx, c, x, x, []engine.Op{engine.Sum, engine.Max}[r.Comm.Rank()], r.Stream))
	require.ErrorIs(r, cuda.Download(make([]float32, 2), x, r.Stream), engine.ErrMismatch)
}

func TestStepOnDevicesFailsIfItsPackingWasSkipped(t *testing.T) {
	onDevices(t, 2, func(r *gputest.Rank) {
		grads := []*dense{scalar(r, 1), scalar(r, 2)}
		sync, err := trainer.NewSynchronizer(r.Ctx, r.Comm, grads, trainer.SyncConfig{})
		require.NoError(r, err)
		_, err = sync.Begin(r.Ctx, 1)
		require.NoError(r, err)
		failStream(r)
		require.NoError(r, sync.Ready(grads[1]))
		require.ErrorIs(r, r.Stream.Sync(r.Ctx), engine.ErrMismatch)
		assert.ErrorIs(r, sync.Wait(), engine.ErrMismatch)

		failStream(r) // which is not the step's to clear
		assert.NoError(r, sync.Close())
		assert.ErrorIs(r, r.Stream.Sync(r.Ctx), engine.ErrMismatch)
	})
}

// Rank 0 closes right after its last Wait, while rank 1 is late or never comes.
func TestClosingOnDevicesGivesTheLastStepAGracePeriod(t *testing.T) {
	for _, closed := range []string{"Synchronizer", "Manager", "Device"} {
		for _, stalls := range []bool{false, true} {
			t.Run(fmt.Sprint(closed, "/stalls=", stalls), func(t *testing.T) {
				onDevices(t, 2, func(r *gputest.Rank) {
					world := r.Comm
					r.Comm = r.Dup()
					family := (*comm.Comm)(r.Comm).NewFamily() // which is what a Manager closes
					r.Cleanup(family.Close)
					sync, grad := beginStep(r.Ctx, r)
					r.Comm = world
					if stalls {
						trainer.SetCloseGrace(sync, time.Millisecond)
					}
					if r.Comm.Rank() == 0 {
						require.NoError(r, sync.Wait())
						require.NoError(r, world.Barrier(r.Ctx))
						closers := map[string]func() error{"Synchronizer": sync.Close, "Manager": family.Close, "Device": r.Device.Close}
						err := cmp.Or(closers[closed](), sync.Close())
						assert.Equal(r, stalls, err != nil, err)
					} else {
						require.NoError(r, world.Barrier(r.Ctx))
					}
					if r.Comm.Rank() == 1 && !stalls {
						time.Sleep(10 * time.Millisecond) // so that, as a rule, rank 0 is closing
						require.NoError(r, sync.Wait())
						assert.Equal(r, float32(2), download(r, grad))
					}
					require.NoError(r, world.Barrier(r.Ctx))
				})
			})
		}
	}
}

// Another library's kernels cannot be held back, so the program must learn of the failure in time.
func TestWaitOnSharedDevicesStreamsReturnsTheFailure(t *testing.T) {
	onDevices(t, 2, func(r *gputest.Rank) {
		r.Stream.Handle()
		sync, grad := beginStep(r.Ctx, r)
		require.NoError(r, r.Comm.Barrier(r.Ctx))
		if r.Comm.Rank() == 1 {
			require.NoError(r, sync.Close())
			return
		}
		_ = sync.Ready(grad)              // which may see the failure already
		time.Sleep(50 * time.Millisecond) // so that, as a rule, the allreduce has ended
		assert.ErrorIs(r, sync.Wait(), engine.ErrPeerLost)
		_ = r.Stream.Sync(r.Ctx) // which may report it again
	})
}

func TestDeadlineOnDevicesOutlastsWait(t *testing.T) {
	onDevices(t, 2, func(r *gputest.Rank) {
		sync, _ := beginStep(r.Ctx, r)
		require.NoError(r, sync.Wait())
		require.NoError(r, r.Stream.Sync(r.Ctx))
		require.NoError(r, r.Comm.Barrier(r.Ctx))
		if r.Comm.Rank() == 1 {
			_, _ = sync.Begin(r.Ctx, 1) // and it never reaches Wait
		} else {
			ctx, cancel := context.WithTimeout(r.Ctx, 50*time.Millisecond)
			defer cancel()
			_, err := sync.Begin(ctx, 1)
			if err == nil { // unless the machine has stalled
				err = cmp.Or(sync.Wait(), r.Stream.Sync(r.Ctx))
			}
			assert.ErrorIs(r, err, context.DeadlineExceeded)
		}
		require.NoError(r, r.Comm.Barrier(r.Ctx))
	})
}
