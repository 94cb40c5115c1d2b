package trainer_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
	"github.com/lbcomm/lbcomm/lbcomm"
	"github.com/lbcomm/lbcomm/matrix"
	"github.com/lbcomm/lbcomm/trainer"
)

func TestMain(m *testing.M) { testkit.Main(m) }

type dense = matrix.Dense[float32]

func run(t *testing.T, n int, rank func(context.Context, *engine.Comm) error) {
	t.Helper()
	require.NoError(t, engine.RunLocal(testkit.Context(t), n, engine.Config{}, rank))
}

// withSync runs two ranks, each with a Synchronizer of zeroed gradients of the given shapes.
func withSync(t *testing.T, cfg trainer.SyncConfig, shapes [][2]int,
	rank func(context.Context, *engine.Comm, *trainer.Synchronizer[float32], []*dense) error,
) {
	t.Helper()
	run(t, 2, func(ctx context.Context, c *engine.Comm) error {
		grads := zeros(shapes...)
		s, err := trainer.NewSynchronizer(ctx, c, grads, cfg)
		if err != nil {
			return err
		}
		return errors.Join(rank(ctx, c, s, grads), s.Close())
	})
}

func zeros(shapes ...[2]int) (grads []*dense) {
	for _, shape := range shapes {
		grads = append(grads, matrix.NewDense[float32](shape[0], shape[1], nil))
	}
	return grads
}

func fill(m *dense, value func(i, j int) float32) {
	rows, cols := m.Dims()
	for k := range rows * cols {
		m.Set(k/cols, k%cols, value(k/cols, k%cols))
	}
}

func elements(m *dense) (all []float32) {
	fill(m, func(i, j int) float32 {
		all = append(all, m.At(i, j))
		return m.At(i, j)
	})
	return all
}

// A place makes matrices on the host or on a device.
type place func(t *testing.T) matrix.Stream

func host(*testing.T) matrix.Stream { return nil }

// checkWeightedMean runs steps with uneven and missing samples, on views, and with
// each rank marking in an order of its own.
func checkWeightedMean(t *testing.T, on place, cfg trainer.SyncConfig) {
	shapes := [][2]int{{3, 4}, {0, 5}, {1, 1}, {40, 9}, {2, 0}, {1, 7}}
	steps := [][]int{{2, 2, 2}, {5, 0, 3}, {0, 0, 0}, {0, 1, 0}}
	value := func(rank, g, i, j int) float32 { return float32((1+rank)*(g+1) + i + 2*j) }
	const padding = -7
	tolerance := 1e-6
	if cfg.BFloat16 {
		tolerance = 1.0 / 128
	}
	run(t, 3, func(ctx context.Context, c *engine.Comm) (err error) {
		stream := on(t)
		var frames, grads []*dense
		for _, shape := range shapes {
			frame, err := matrix.NewDenseOn[float32](stream, shape[0], shape[1]+1)
			if err != nil {
				return err
			}
			defer frame.Free() //nolint:errcheck // the checks have passed by then
			frames, grads = append(frames, frame), append(grads, frame.Slice(0, shape[0], 1, shape[1]+1))
		}
		s, err := trainer.NewSynchronizer(ctx, c, grads, cfg)
		if err != nil {
			return err
		}
		defer s.Close()

		for step, samples := range steps {
			want := samples[0] + samples[1] + samples[2]
			total, err := s.Begin(ctx, samples[c.Rank()])
			assert.NoError(t, err)
			assert.Equal(t, want, total)
			for n, g := range rand.New(rand.NewPCG(uint64(step), uint64(c.Rank()))).Perm(len(grads)) {
				frame := matrix.NewDense[float32](shapes[g][0], shapes[g][1]+1, nil)
				fill(frame, func(i, j int) float32 {
					switch {
					case j == 0:
						return padding
					case samples[c.Rank()] == 0:
						return float32(math.NaN())
					}
					return value(c.Rank(), g, i, j)
				})
				assert.NoError(t, matrix.Copy(ctx, frames[g], frame))
				if n != c.Rank() { // Wait takes care of one
					assert.NoError(t, s.Ready(grads[g]))
				}
			}
			if err := s.Wait(); err != nil {
				return err
			}

			var bits []float32
			for g, shape := range shapes {
				got := matrix.NewDense[float32](shape[0], shape[1]+1, nil)
				assert.NoError(t, matrix.Copy(ctx, got, frames[g]))
				bits = append(bits, elements(got)...)
				fill(got, func(i, j int) float32 {
					mean := 0.0
					for rank, n := range samples {
						mean += float64(n) * float64(value(rank, g, i, j)) / float64(max(1, want))
					}
					if j == 0 {
						mean = padding
					}
					assert.InDelta(t, mean, got.At(i, j), tolerance*math.Abs(mean), "step %d, gradient %d (%d, %d)", step, g, i, j)
					return 0
				})
			}
			all, err := lbcomm.AllGather(ctx, c, bits)
			assert.NoError(t, err)
			assert.Equal(t, slices.Repeat([][]float32{bits}, 3), all)
		}
		return nil
	})
}

var configs = []trainer.SyncConfig{
	{}, {BucketBytes: 1}, {BucketBytes: 64}, {BFloat16: true}, {BucketBytes: 64, BFloat16: true},
	{BucketBytes: 1, InPlace: true}, {BucketBytes: 64, InPlace: true}, {BucketBytes: 64, InPlace: true, BFloat16: true},
}

func TestWeightedMean(t *testing.T) {
	t.Parallel()
	for _, cfg := range configs {
		t.Run(fmt.Sprintf("%+v", cfg), func(t *testing.T) { checkWeightedMean(t, host, cfg) })
	}
}

func TestGradientsAreFusedAndBFloat16HalvesThem(t *testing.T) {
	shapes := slices.Repeat([][2]int{{32, 32}}, 200)
	for cfg, want := range map[trainer.SyncConfig][2]int64{
		{}:                                      {1, 200 << 12},
		{BucketBytes: 64 << 10}:                 {13, 200 << 12},
		{BucketBytes: 64 << 10, BFloat16: true}: {7, 200 << 11},
	} {
		require.NoError(t, lbcomm.RunLocal(testkit.Context(t), 2, engine.Config{}, func(ctx context.Context, m *lbcomm.Manager) error {
			s, err := trainer.NewSynchronizer(ctx, m.Trainer(), zeros(shapes...), cfg)
			if err != nil {
				return err
			}
			assert.Zero(t, m.Stats().BytesSent, "set-up counts no bytes")
			_, err = s.Begin(ctx, 1)
			err = errors.Join(err, s.Wait(), s.Close())
			counted := m.Stats().Ops["allreduce"]
			assert.Equal(t, want, [2]int64{counted.Calls, counted.BytesSent}, "%+v", cfg)
			return err
		}))
	}
}

// Rank 0's Wait can only return if rank 1's buckets travel without its Wait.
func TestBucketsTravelBeforeWait(t *testing.T) {
	finished := make(chan struct{})
	withSync(t, trainer.SyncConfig{BucketBytes: 1}, [][2]int{{300, 300}, {1, 3}},
		func(ctx context.Context, c *engine.Comm, s *trainer.Synchronizer[float32], grads []*dense) error {
			_, err := s.Begin(ctx, 1)
			if c.Rank() == 0 {
				defer close(finished)
				return errors.Join(err, c.Barrier(ctx), s.Wait())
			}
			err = errors.Join(err, s.Ready(grads[0]), s.Ready(grads[1]), c.Barrier(ctx))
			<-finished
			return errors.Join(err, s.Wait())
		})
}

func TestInPlaceFusesBiasesThatLieBetweenWeights(t *testing.T) {
	grads := slices.Repeat([][2]int{{128, 128}, {1, 128}}, 5)
	require.NoError(t, lbcomm.RunLocal(testkit.Context(t), 2, engine.Config{}, func(ctx context.Context, m *lbcomm.Manager) error {
		s, err := trainer.NewSynchronizer(ctx, m.Trainer(), zeros(grads...), trainer.SyncConfig{InPlace: true})
		if err != nil {
			return err
		}
		_, err = s.Begin(ctx, 1)
		err = errors.Join(err, s.Wait(), s.Close())
		assert.EqualValues(t, 5+1, m.Stats().Ops["allreduce"].Calls)
		return err
	}))
}

func TestInPlaceTakesNoMemory(t *testing.T) {
	run(t, 2, func(ctx context.Context, c *engine.Comm) error {
		stream := newArena(t)
		grad, err := matrix.NewDenseOn[float32](stream, 128, 128)
		if err != nil {
			return err
		}
		used := stream.(*arena).used
		s, err := trainer.NewSynchronizer(ctx, c, []*dense{grad}, trainer.SyncConfig{BucketBytes: 64 << 10, InPlace: true})
		if err != nil {
			return err
		}
		_, err = s.Begin(ctx, 1+c.Rank())
		err = errors.Join(err, s.Wait())
		assert.Equal(t, used, stream.(*arena).used)
		return errors.Join(err, s.Close(), grad.Free())
	})
}

// Each sample's gradient is its number. The ranks' micro-batches differ in count and size.
func TestAccumulationOverMicroBatches(t *testing.T) {
	microBatches := [][][]float32{{{1, 2, 3}, {4}, {5, 6}}, {{7, 8}}}
	for _, cfg := range configs {
		withSync(t, cfg, [][2]int{{4, 5}}, func(ctx context.Context, c *engine.Comm, s *trainer.Synchronizer[float32], grads []*dense) error {
			mine, micro := microBatches[c.Rank()], zeros([2]int{4, 5})[0]
			samples := len(slices.Concat(mine...))
			_, err := s.Begin(ctx, samples)
			for _, batch := range mine {
				fill(micro, func(int, int) float32 { return (batch[0] + batch[len(batch)-1]) / 2 })
				err = errors.Join(err, matrix.AddScaled(grads[0], grads[0], float32(len(batch))/float32(samples), micro))
			}
			err = errors.Join(err, s.Ready(grads[0]), s.Wait())
			assert.InDeltaSlice(t, slices.Repeat([]float32{4.5}, 20), elements(grads[0]), 1e-6)
			return err
		})
	}
}

func TestReadyFromManyGoroutines(t *testing.T) {
	withSync(t, trainer.SyncConfig{BucketBytes: 16}, slices.Repeat([][2]int{{1, 2}}, 16),
		func(ctx context.Context, c *engine.Comm, s *trainer.Synchronizer[float32], grads []*dense) error {
			_, err := s.Begin(ctx, 4)
			var layers sync.WaitGroup
			for i, g := range grads {
				layers.Go(func() {
					g.Set(0, 1, float32(2*i*c.Rank()))
					assert.NoError(t, s.Ready(g))
				})
			}
			layers.Wait()
			err = errors.Join(err, s.Wait())
			for i, g := range grads {
				assert.Equal(t, float32(i), g.At(0, 1))
			}
			return err
		})
}

func assertError(t *testing.T, err, sentinel error, text string, ranks ...int) {
	t.Helper()
	var opErr *engine.OpError
	if assert.ErrorIs(t, err, sentinel) && assert.ErrorAs(t, err, &opErr) {
		assert.ErrorContains(t, err, text)
		assert.Equal(t, ranks, opErr.Ranks)
	}
}

func TestRegistrationIsCheckedOnAllRanks(t *testing.T) {
	run(t, 3, func(ctx context.Context, c *engine.Comm) error {
		usual := zeros([2]int{2, 3}, [2]int{1, 3})
		check := func(grads []*dense, cfg trainer.SyncConfig, sentinel error, text string) {
			if c.Rank() != 0 {
				grads, cfg = usual, trainer.SyncConfig{}
			}
			_, err := trainer.NewSynchronizer(ctx, c, grads, cfg)
			assertError(t, err, sentinel, text, 0)
		}
		check(zeros([2]int{3, 2}, [2]int{1, 3}), trainer.SyncConfig{}, engine.ErrMismatch, "rank 0 passed grads[0] of 3×2, rank 1 passed grads[0] of 2×3")
		check(nil, trainer.SyncConfig{}, engine.ErrMismatch, "passed 0 matrices of float32")
		check(usual, trainer.SyncConfig{BFloat16: true}, engine.ErrMismatch, "BFloat16:true")
		check(usual, trainer.SyncConfig{BucketBytes: -1}, engine.ErrInvalid, "BucketBytes is -1")
		check([]*dense{nil, usual[1]}, trainer.SyncConfig{}, engine.ErrInvalid, "grads[0] is nil")
		check([]*dense{usual[0], usual[0]}, trainer.SyncConfig{}, engine.ErrInvalid, "grads[0] is listed again as grads[1]")
		memory := make([]float32, 8)
		check([]*dense{matrix.NewDense(2, 3, memory[:6]), matrix.NewDense(1, 3, memory[5:])}, trainer.SyncConfig{}, engine.ErrInvalid, "grads[0] and grads[1] share memory")
		return c.Barrier(ctx)
	})
	_, err := trainer.NewSynchronizer(testkit.Context(t), nil, zeros(), trainer.SyncConfig{})
	assert.ErrorIs(t, err, engine.ErrInvalid)
}

func TestMisuseIsRefusedAndHarmless(t *testing.T) {
	withSync(t, trainer.SyncConfig{}, [][2]int{{1, 1}},
		func(ctx context.Context, c *engine.Comm, s *trainer.Synchronizer[float32], grads []*dense) error {
			assertError(t, s.Ready(grads[0]), engine.ErrInvalid, "call Begin first")
			assertError(t, s.Wait(), engine.ErrInvalid, "call Begin first")
			_, err := s.Begin(ctx, -c.Rank())
			assertError(t, err, engine.ErrInvalid, "rank 1 passed -1 samples", 1)

			_, err = s.Begin(ctx, 1)
			assert.NoError(t, err)
			_, err = s.Begin(ctx, 1)
			assertError(t, err, engine.ErrInvalid, "call Wait first")
			assertError(t, s.Ready(nil), engine.ErrInvalid, "not registered")
			assert.NoError(t, s.Ready(grads[0]))
			assertError(t, s.Ready(grads[0]), engine.ErrInvalid, "gradient 0 twice")
			assert.NoError(t, s.Wait())

			assert.NoError(t, s.Close())
			_, err = s.Begin(ctx, 1)
			assert.ErrorIs(t, err, engine.ErrClosed)
			assert.ErrorIs(t, s.Ready(grads[0]), engine.ErrClosed)
			assert.ErrorIs(t, s.Wait(), engine.ErrClosed)
			return nil
		})
}

func TestPeerLeavesDuringAStep(t *testing.T) {
	t.Parallel()
	withSync(t, trainer.SyncConfig{BucketBytes: 1}, [][2]int{{100, 100}, {100, 100}},
		func(ctx context.Context, c *engine.Comm, s *trainer.Synchronizer[float32], grads []*dense) error {
			_, err := s.Begin(ctx, 1)
			err = errors.Join(err, s.Ready(grads[1]), c.Barrier(ctx))
			if c.Rank() == 0 {
				assert.Error(t, s.Wait())
			}
			return err
		})
}

func TestStepSurvivesTheManagersClose(t *testing.T) {
	require.NoError(t, lbcomm.RunLocal(testkit.Context(t), 2, engine.Config{}, func(ctx context.Context, m *lbcomm.Manager) error {
		grads := zeros([2]int{300, 300})
		s, err := trainer.NewSynchronizer(ctx, m.Trainer(), grads, trainer.SyncConfig{})
		if err != nil {
			return err
		}
		_, err = s.Begin(ctx, 1)
		err = errors.Join(err, m.Close())
		assert.ErrorIs(t, errors.Join(s.Ready(grads[0]), s.Wait()), engine.ErrClosed)
		return errors.Join(err, s.Close())
	}))
}

// BenchmarkSmallGradients averages 200 gradients of 4 KiB between two ranks.
func BenchmarkSmallGradients(b *testing.B) {
	type stepper func(context.Context, *engine.Comm, []*dense) (step func() error, err error)
	oneEach := func(ctx context.Context, c *engine.Comm, grads []*dense) (func() error, error) {
		return func() (err error) {
			for _, g := range slices.Backward(grads) {
				err = errors.Join(err, matrix.AllReduce(ctx, c, g, engine.Avg))
			}
			return err
		}, nil
	}
	fused := func(cfg trainer.SyncConfig) stepper {
		return func(ctx context.Context, c *engine.Comm, grads []*dense) (func() error, error) {
			s, err := trainer.NewSynchronizer(ctx, c, grads, cfg)
			if err == nil {
				b.Cleanup(func() { assert.NoError(b, s.Close()) })
			}
			return func() error {
				_, err := s.Begin(ctx, 32)
				for _, g := range slices.Backward(grads) {
					err = errors.Join(err, s.Ready(g))
				}
				return errors.Join(err, s.Wait())
			}, err
		}
	}
	for _, transport := range []string{"tcp", "shm"} {
		for _, way := range []struct {
			name string
			stepper
		}{{"allreduce", oneEach}, {"synchronizer", fused(trainer.SyncConfig{})}, {"bfloat16", fused(trainer.SyncConfig{BFloat16: true})}} {
			b.Run(transport+"/"+way.name, func(b *testing.B) {
				require.NoError(b, engine.RunLocal(b.Context(), 2, engine.Config{Transport: transport}, func(ctx context.Context, c *engine.Comm) error {
					step, err := way.stepper(ctx, c, zeros(slices.Repeat([][2]int{{32, 32}}, 200)...))
					for i := -1; i < b.N && err == nil; i++ {
						if i == 0 && c.Rank() == 0 {
							b.ResetTimer()
							defer b.StopTimer()
						}
						err = step()
					}
					return err
				}))
			})
		}
	}
}
