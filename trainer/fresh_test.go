package trainer_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/testing/gputest"
	"github.com/lbcomm/lbcomm/matrix"
	"github.com/lbcomm/lbcomm/trainer"
)

// withSyncLike runs two ranks, each within a step on fresh gradients of the given shapes.
func withSyncLike(t *testing.T, cfg trainer.SyncConfig, shapes [][2]int, rank func(*engine.Comm, *trainer.Synchronizer[float32])) {
	t.Helper()
	run(t, 2, func(ctx context.Context, c *engine.Comm) error {
		s, err := trainer.NewSynchronizerLike(ctx, c, zeros(shapes...), cfg)
		if err != nil {
			return err
		}
		_, err = s.Begin(ctx, 1+c.Rank())
		if err = errors.Join(err, c.Barrier(ctx)); err == nil {
			rank(c, s)
		}
		return errors.Join(err, c.Barrier(ctx), s.Close())
	})
}

// checkFreshAgainstRegistered takes the same steps with registered gradients on the host
// and with fresh ones on s, which it frees right after Wait. Whether a fresh one is padded
// changes with the rank and the step.
func checkFreshAgainstRegistered(r *gputest.Rank, s matrix.Stream, cfg trainer.SyncConfig) {
	shapes := [][2]int{{3, 4}, {0, 5}, {1, 1}, {40, 9}, {1, 30}, {2, 0}}
	rank := r.Comm.Rank()
	random := rand.New(rand.NewPCG(2, uint64(rank)))
	on := func(rows, cols int) *dense {
		m, err := matrix.NewDenseOn[float32](s, rows, cols)
		require.NoError(r, err)
		return m
	}
	var params, results []*dense
	for _, shape := range shapes {
		params, results = append(params, on(shape[0], shape[1])), append(results, on(shape[0], shape[1]))
	}
	fresh, err := trainer.NewSynchronizerLike(r.Ctx, r.Comm, params, cfg)
	require.NoError(r, err)
	for _, p := range params {
		require.NoError(r, p.Free())
	}
	want := zeros(shapes...)
	registered, err := trainer.NewSynchronizer(r.Ctx, r.Comm, want, cfg)
	require.NoError(r, err)

	for step, samples := range [][]int{{2, 2}, {5, 3}, {0, 0}, {0, 1}} {
		_, err = fresh.Begin(r.Ctx, samples[rank])
		require.NoError(r, err)
		frames, grads := make([]*dense, len(shapes)), make([]*dense, len(shapes))
		for _, i := range random.Perm(len(shapes)) {
			fill(want[i], func(int, int) float32 {
				if samples[rank] == 0 {
					return float32(math.NaN())
				}
				return float32(random.NormFloat64())
			})
			rows, cols := want[i].Dims()
			frames[i] = on(rows, cols+(step+rank)%2)
			grads[i] = frames[i].Slice(0, rows, 0, cols)
			require.NoError(r, matrix.Copy(r.Ctx, grads[i], want[i]))
			require.NoError(r, fresh.ReadyAt(i, grads[i]))
		}
		require.NoError(r, fresh.Wait())
		for i, frame := range frames {
			require.NoError(r, errors.Join(matrix.Copy(r.Ctx, results[i], grads[i]), frame.Free()))
		}

		_, err = registered.Begin(r.Ctx, samples[rank])
		require.NoError(r, errors.Join(err, registered.Wait()))
		for i, got := range zeros(shapes...) {
			require.NoError(r, matrix.Copy(r.Ctx, got, results[i]))
			assert.Equal(r, elements(want[i]), elements(got), "%+v, step %d, gradient %d", cfg, step, i)
		}
	}
	require.NoError(r, errors.Join(fresh.Close(), registered.Close()))
	for _, result := range results {
		require.NoError(r, result.Free())
	}
}

func TestFreshGradientsMatchRegisteredOnHostAndDevices(t *testing.T) {
	onDevices(t, 2, func(r *gputest.Rank) {
		for _, cfg := range configs {
			checkFreshAgainstRegistered(r, nil, cfg)
			checkFreshAgainstRegistered(r, r.Stream, cfg)
		}
	})
}

func TestFreshGradientsInPlaceTakeMemoryOnlyIfPadded(t *testing.T) {
	run(t, 2, func(ctx context.Context, c *engine.Comm) error {
		stream := newArena(t)
		frame, err := matrix.NewDenseOn[float32](stream, 8, 8)
		if err != nil {
			return err
		}
		address, _ := frame.Ptr()
		contiguous, err := matrix.WrapDense[float32](stream, address, 8, 4, 4)
		if err != nil {
			return err
		}
		used, padded := stream.(*arena).live, frame.Slice(0, 8, 0, 4)
		s, err := trainer.NewSynchronizerLike(ctx, c, []*dense{contiguous}, trainer.SyncConfig{BucketBytes: 1, InPlace: true})
		if err != nil {
			return err
		}
		for step, grad := range []*dense{contiguous, padded, contiguous, padded} {
			_, err = s.Begin(ctx, 1+c.Rank())
			assert.NoError(t, errors.Join(err, s.ReadyAt(0, grad), s.Wait()))
			assert.Equal(t, used+min(step, 1)*8*4*4, stream.(*arena).live, "step %d", step)
		}
		return errors.Join(s.Close(), frame.Free())
	})
}

func TestNoFreshGradientOutlivesItsStep(t *testing.T) {
	shapes := [][2]int{{4, 4}, {200, 200}, {4, 4}, {200, 200}}
	for _, cfg := range []trainer.SyncConfig{{}, {InPlace: true}} {
		for _, ending := range []string{"Wait", "failure", "Close"} {
			withSyncLike(t, cfg, shapes, func(_ *engine.Comm, s *trainer.Synchronizer[float32]) {
				var given []weak.Pointer[float32]
				for i, grad := range slices.Backward(zeros(shapes...)) {
					data, _ := grad.Raw()
					given = append(given, weak.Make(&data[0]))
					if i > 0 || ending == "Wait" {
						_ = s.ReadyAt(i, grad) // the other rank may have ended the step
					}
				}
				if ending == "Close" {
					assert.NoError(t, s.Close())
				} else {
					assert.Equal(t, ending == "failure", s.Wait() != nil)
				}
				runtime.GC()
				for i, p := range given {
					assert.Nil(t, p.Value(), "%+v: gradient %d is held after %s", cfg, len(shapes)-1-i, ending)
				}
			})
		}
	}
}

func TestReadyAtKeepsTheMemoryAndNotTheVariable(t *testing.T) {
	withSyncLike(t, trainer.SyncConfig{}, [][2]int{{1, 1}, {1, 1}}, func(c *engine.Comm, s *trainer.Synchronizer[float32]) {
		data := []float32{3 * float32(c.Rank()), 6 * float32(c.Rank())}
		var grad dense
		for i := range data {
			grad = *matrix.NewDense(1, 1, data[i:i+1])
			assert.NoError(t, s.ReadyAt(i, &grad))
		}
		assert.NoError(t, s.Wait())
		assert.InDeltaSlice(t, []float32{2, 4}, data, 1e-6)
	})
}

func TestInvalidFreshGradientFailsAllRanks(t *testing.T) {
	shapes := [][2]int{{2, 3}, {2, 3}}
	memory := make([]float32, 11)
	first, usual := matrix.NewDense(2, 3, memory[:6]), zeros(shapes[0])[0]
	remote, err := matrix.WrapDense[float32](newArena(t), 16, 2, 3, 3)
	require.NoError(t, err)
	for text, second := range map[string]struct {
		index int
		grad  *dense
	}{
		"gradient 2; there are 2":                      {2, usual},
		"gradient -1; there are 2":                     {-1, usual},
		"gradient 1 twice":                             {1, usual},
		"gradient 0 is nil":                            {0, nil},
		"gradient 0 is 3×2, and was registered as 2×3": {0, zeros([2]int{3, 2})[0]},
		"gradient 0 is on a device":                    {0, remote},
		"gradients 1 and 0 share memory":               {0, matrix.NewDense(2, 3, memory[5:])},
	} {
		for _, cfg := range []trainer.SyncConfig{{}, {BucketBytes: 1, InPlace: true}} {
			withSyncLike(t, cfg, shapes, func(c *engine.Comm, s *trainer.Synchronizer[float32]) {
				if c.Rank() == 1 {
					assert.NoError(t, s.ReadyAt(1, first))
					assertError(t, s.ReadyAt(second.index, second.grad), engine.ErrInvalid, text, 1)
					assertError(t, s.ReadyAt(0, usual), engine.ErrInvalid, text, 1)
				} else {
					assert.NoError(t, errors.Join(s.ReadyAt(1, zeros(shapes[1])[0]), s.ReadyAt(0, zeros(shapes[0])[0])))
				}
				assertError(t, s.Wait(), engine.ErrInvalid, text, 1)
			})
		}
	}
}

func TestMissingFreshGradientFailsAllRanks(t *testing.T) {
	shapes := [][2]int{{2, 3}, {2, 3}}
	for _, cfg := range configs {
		withSyncLike(t, cfg, shapes, func(c *engine.Comm, s *trainer.Synchronizer[float32]) {
			for i, grad := range zeros(shapes...)[:2-c.Rank()] {
				assert.NoError(t, s.ReadyAt(i, grad))
			}
			assertError(t, s.Wait(), engine.ErrInvalid, "without a ReadyAt of gradient 1", 1)
		})
	}
}

func TestUnusableFreshGradientsOnDevices(t *testing.T) {
	onDevices(t, 1, func(r *gputest.Rank) {
		freed := scalar(r, 1)
		require.NoError(r, freed.Free())
		elsewhere, err := matrix.NewDenseOn[float32](r.NewStream(), 1, 1)
		require.NoError(r, err)
		first := scalar(r, 1)
		for text, second := range map[string]*dense{
			"has been freed": freed, "on another stream": elsewhere, "is on the host": zeros([2]int{1, 1})[0], "share memory": first,
		} {
			s, err := trainer.NewSynchronizerLike(r.Ctx, r.Comm, []*dense{scalar(r, 0), scalar(r, 0)}, trainer.SyncConfig{})
			require.NoError(r, err)
			_, err = s.Begin(r.Ctx, 1)
			require.NoError(r, errors.Join(err, s.ReadyAt(1, first)))
			assert.ErrorContains(r, s.ReadyAt(0, second), text)
			assert.ErrorIs(r, s.Wait(), engine.ErrInvalid)
			require.NoError(r, s.Close())
		}
	})
}

// The gradients are random parts of one matrix: pieces of a row, whole rows, and blocks,
// which may interleave without sharing an element.
func TestReadyAtRefusesExactlyTheOverlaps(t *testing.T) {
	random, frame := rand.New(rand.NewPCG(3, 4)), zeros([2]int{24, 6})[0]
	run(t, 1, func(ctx context.Context, c *engine.Comm) error {
		for range 300 {
			grads := make([]*dense, 10)
			for i := range grads {
				row, col := random.IntN(22), random.IntN(2)*random.IntN(6)
				grads[i] = frame.Slice(row, row+random.IntN(4), col, min(6, col+1+random.IntN(8)))
			}
			s, err := trainer.NewSynchronizerLike(ctx, c, grads, trainer.SyncConfig{})
			if err != nil {
				return err
			}
			_, err = s.Begin(ctx, 1)
			assert.NoError(t, err)
			for i := 0; i < len(grads) && err == nil; i++ {
				_, _, want := matrix.FindOverlap(grads[:i+1])
				err = s.ReadyAt(i, grads[i])
				assert.Equal(t, want, err != nil, err)
			}
			assert.NoError(t, s.Close())
		}
		return nil
	})
}

func TestReadyAndReadyAtDoNotMix(t *testing.T) {
	shapes := [][2]int{{1, 1}}
	withSyncLike(t, trainer.SyncConfig{}, shapes, func(_ *engine.Comm, s *trainer.Synchronizer[float32]) {
		grad := zeros(shapes...)[0]
		assertError(t, s.Ready(grad), engine.ErrInvalid, "call ReadyAt")
		assert.NoError(t, errors.Join(s.ReadyAt(0, grad), s.Wait()))
		assertError(t, s.ReadyAt(0, grad), engine.ErrInvalid, "call Begin first")
		assert.NoError(t, s.Close())
		assert.ErrorIs(t, s.ReadyAt(0, grad), engine.ErrClosed)
	})
	withSync(t, trainer.SyncConfig{}, shapes, func(ctx context.Context, _ *engine.Comm, s *trainer.Synchronizer[float32], grads []*dense) error {
		_, err := s.Begin(ctx, 1)
		assertError(t, s.ReadyAt(0, grads[0]), engine.ErrInvalid, "use NewSynchronizerLike")
		return errors.Join(err, s.Wait())
	})
}

// BenchmarkFreshGradients averages gradients that are not the registered ones, between two
// ranks: by copies to and from those, and by ReadyAt.
func BenchmarkFreshGradients(b *testing.B) {
	type stepper func(s *trainer.Synchronizer[float32], params, grads []*dense) error
	byCopies := func(s *trainer.Synchronizer[float32], registered, grads []*dense) (err error) {
		for i, g := range slices.Backward(grads) {
			err = errors.Join(err, matrix.Copy(b.Context(), registered[i], g), s.Ready(registered[i]))
		}
		err = errors.Join(err, s.Wait())
		for i, g := range grads {
			err = errors.Join(err, matrix.Copy(b.Context(), g, registered[i]))
		}
		return err
	}
	byReadyAt := func(s *trainer.Synchronizer[float32], _, grads []*dense) (err error) {
		for i, g := range slices.Backward(grads) {
			err = errors.Join(err, s.ReadyAt(i, g))
		}
		return errors.Join(err, s.Wait())
	}
	for _, model := range []struct{ count, side int }{{200, 32}, {8, 512}} {
		for _, way := range []struct {
			name string
			make func(context.Context, *engine.Comm, []*dense, trainer.SyncConfig) (*trainer.Synchronizer[float32], error)
			step stepper
		}{{"copies", trainer.NewSynchronizer[float32], byCopies}, {"readyat", trainer.NewSynchronizerLike[float32], byReadyAt}} {
			b.Run(fmt.Sprintf("%dx%dKiB/%s", model.count, model.side*model.side/256, way.name), func(b *testing.B) {
				shapes := slices.Repeat([][2]int{{model.side, model.side}}, model.count)
				require.NoError(b, engine.RunLocal(b.Context(), 2, engine.Config{}, func(ctx context.Context, c *engine.Comm) error {
					params, grads := zeros(shapes...), zeros(shapes...)
					s, err := way.make(ctx, c, params, trainer.SyncConfig{InPlace: true})
					if err != nil {
						return err
					}
					for i := 0; i < b.N && err == nil; i++ {
						_, err = s.Begin(ctx, 32)
						err = errors.Join(err, way.step(s, params, grads))
					}
					return errors.Join(err, s.Close())
				}))
			})
		}
	}
}
