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
	"github.com/lbcomm/lbcomm/internal/testing/gputest"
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

// beginStep begins a step with one gradient of one element, which is 1 + 2·rank.
func beginStep(ctx context.Context, r *gputest.Rank) (*trainer.Synchronizer[float32], *dense) {
	grad, err := matrix.NewDenseOn[float32](r.Stream, 1, 1)
	require.NoError(r, err)
	require.NoError(r, matrix.Copy(r.Ctx, grad, matrix.NewDense(1, 1, []float32{float32(1 + 2*r.Comm.Rank())})))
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

func TestFailedStepOnDevicesSkipsTheUpdate(t *testing.T) {
	onDevices(t, 2, func(r *gputest.Rank) {
		weight, err := matrix.NewDenseOn[float32](r.Stream, 1, 1)
		require.NoError(r, err)
		sync, grad := beginStep(r.Ctx, r)
		if r.Comm.Rank() == 1 {
			require.NoError(r, r.Comm.Barrier(r.Ctx))
			require.NoError(r, sync.Close())
			return
		}
		require.NoError(r, sync.Wait())
		require.NoError(r, matrix.AddScaled(weight, weight, -1, grad))
		require.NoError(r, r.Comm.Barrier(r.Ctx))
		assert.ErrorIs(r, r.Stream.Sync(r.Ctx), engine.ErrPeerLost)
		assert.Zero(r, download(r, weight))
		_, err = sync.Begin(r.Ctx, 1)
		assert.ErrorIs(r, err, engine.ErrPeerLost)
	})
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
