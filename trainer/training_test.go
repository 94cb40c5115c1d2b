package trainer_test

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gonum.org/v1/gonum/mat"
	"pgregory.net/rapid"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
	"github.com/lbcomm/lbcomm/lbcomm"
	"github.com/lbcomm/lbcomm/matrix"
	"github.com/lbcomm/lbcomm/trainer"
)

// Each epoch ends with a batch of 3, which leaves some of 4 or 6 ranks without a sample.
var sharding = trainer.Sharding{Samples: 47, Batch: 11, Seed: 1}

// regression fits tanh(X·W₀)·W₁ to Y by least squares, in gonum alone.
type regression struct {
	x, y           *mat.Dense
	weights, grads [2]*mat.Dense
}

func newRegression() *regression {
	random := rand.New(rand.NewPCG(1, 2))
	normal := func(rows, cols int) *mat.Dense {
		m := mat.NewDense(rows, cols, nil)
		m.Apply(func(int, int, float64) float64 { return random.NormFloat64() }, m)
		return m
	}
	return &regression{
		x: normal(sharding.Samples, 5), y: normal(sharding.Samples, 3),
		weights: [2]*mat.Dense{normal(5, 8), normal(8, 3)}, grads: [2]*mat.Dense{normal(5, 8), normal(8, 3)},
	}
}

// backward computes the gradients of the mean loss, and calls ready after each.
func (r *regression) backward(samples []int, ready func(layer int)) {
	x, y := mat.NewDense(len(samples), 5, nil), mat.NewDense(len(samples), 3, nil)
	for i, sample := range samples {
		x.SetRow(i, r.x.RawRowView(sample))
		y.SetRow(i, r.y.RawRowView(sample))
	}
	var hidden, residual, back mat.Dense
	hidden.Mul(x, r.weights[0])
	hidden.Apply(func(_, _ int, v float64) float64 { return math.Tanh(v) }, &hidden)
	residual.Mul(&hidden, r.weights[1])
	residual.Sub(&residual, y)
	residual.Scale(1/float64(len(samples)), &residual)
	r.grads[1].Mul(hidden.T(), &residual)
	ready(1)
	back.Mul(&residual, r.weights[1].T())
	back.Apply(func(i, j int, v float64) float64 { return v * (1 - hidden.At(i, j)*hidden.At(i, j)) }, &back)
	r.grads[0].Mul(x.T(), &back)
	ready(0)
}

// train takes 20 steps, for each of which gradients is given this rank's samples.
func (r *regression) train(rank, ranks int, gradients func(samples []int) error) error {
	for epoch := range 4 {
		steps, err := sharding.Epoch(epoch, rank, ranks)
		if err != nil {
			return err
		}
		for _, samples := range steps {
			if err := gradients(samples); err != nil {
				return err
			}
			for i, w := range r.weights {
				r.grads[i].Scale(0.1, r.grads[i])
				w.Sub(w, r.grads[i])
			}
		}
	}
	return nil
}

func TestDataParallelTrainingMatchesSerial(t *testing.T) {
	t.Parallel()
	serial, steps := newRegression(), 0
	require.NoError(t, serial.train(0, 1, func(samples []int) error {
		steps++
		serial.backward(samples, func(int) {})
		return nil
	}))
	require.Equal(t, 20, steps)
	require.False(t, mat.EqualApprox(serial.weights[0], newRegression().weights[0], 0.1), "training moves the weights")

	for _, ranks := range []int{1, 2, 4, 6} {
		run(t, ranks, func(ctx context.Context, c *engine.Comm) error {
			r := newRegression()
			grads := []*matrix.Dense[float64]{matrix.FromGonum(r.grads[0]), matrix.FromGonum(r.grads[1])}
			s, err := trainer.NewSynchronizer(ctx, c, grads, trainer.SyncConfig{BucketBytes: 256})
			if err != nil {
				return err
			}
			err = r.train(c.Rank(), ranks, func(samples []int) error {
				_, err := s.Begin(ctx, len(samples))
				if len(samples) > 0 {
					r.backward(samples, func(layer int) { err = errors.Join(err, s.Ready(grads[layer])) })
				}
				return errors.Join(err, s.Wait())
			})
			for i, w := range r.weights {
				assert.InDeltaSlice(t, serial.weights[i].RawMatrix().Data, w.RawMatrix().Data, 1e-9, "%d ranks", ranks)
			}
			return errors.Join(err, s.Close())
		})
	}
}

func TestShardingDealsEverySampleOnce(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := trainer.Sharding{
			Samples: rapid.IntRange(0, 200).Draw(t, "samples"), Batch: rapid.IntRange(1, 50).Draw(t, "batch"), Seed: rapid.Uint64().Draw(t, "seed"),
		}
		ranks, epoch := rapid.IntRange(1, 9).Draw(t, "ranks"), rapid.Int().Draw(t, "epoch")
		batches, err := s.Epoch(epoch, 0, 1)
		require.NoError(t, err)
		for i, sample := range slices.Sorted(slices.Values(slices.Concat(batches...))) {
			require.Equal(t, i, sample)
		}
		require.Len(t, slices.Concat(batches...), s.Samples)

		joined := make([][]int, len(batches))
		for rank := range ranks {
			shares, err := s.Epoch(epoch, rank, ranks)
			require.NoError(t, err)
			require.Len(t, shares, len(batches))
			for step, share := range shares {
				require.Less(t, math.Abs(float64(len(share))-float64(len(batches[step]))/float64(ranks)), 1.0)
				joined[step] = append(joined[step], share...)
			}
		}
		require.True(t, slices.EqualFunc(batches, joined, slices.Equal), "the batches do not depend on the number of ranks")
	})
}

func TestShardingShufflesByEpochAndSeed(t *testing.T) {
	order := func(seed uint64, epoch int) [][]int {
		steps, err := trainer.Sharding{Samples: 50, Batch: 50, Seed: seed}.Epoch(epoch, 0, 1)
		require.NoError(t, err)
		return steps
	}
	assert.NotEqual(t, order(0, 0), order(0, 1))
	assert.NotEqual(t, order(0, 1), order(1, 0))
	assert.NotEqual(t, order(0, 0), order(1, 0))
}

func TestBadSharding(t *testing.T) {
	check := func(s trainer.Sharding, rank, ranks int, text string) {
		_, err := s.Epoch(0, rank, ranks)
		assertError(t, err, engine.ErrInvalid, text)
	}
	check(trainer.Sharding{Samples: -1, Batch: 1}, 0, 1, "-1 samples")
	check(trainer.Sharding{Samples: math.MaxInt, Batch: 1}, 0, 1, "allowed are 0 to 1073741824")
	check(trainer.Sharding{Samples: 5}, 0, 1, "a batch of 0")
	check(sharding, 2, 2, "rank 2 of 2")
	check(sharding, 0, 0, "rank 0 of 0")
}

func TestAverageAcrossTrainers(t *testing.T) {
	require.NoError(t, lbcomm.RunLocal(testkit.Context(t), 6, engine.Config{}, func(ctx context.Context, m *lbcomm.Manager) error {
		if err := m.SplitTrainers(ctx, 2, 0); err != nil {
			return err
		}
		// The ranks of a trainer hold different parts of its model.
		params := zeros([2]int{2, 1 + m.RankInTrainer()}, [2]int{0, 0})
		params[0].Set(1, 0, float32(m.World().Rank()))
		if m.TrainerIndex() == 2 {
			assertError(t, trainer.Average(ctx, m.InterTrainer(), params[:1]), engine.ErrMismatch, "1 matrices", 4+m.RankInTrainer())
		} else {
			assert.ErrorIs(t, trainer.Average(ctx, m.InterTrainer(), params), engine.ErrMismatch)
		}
		m.ResetStats()
		err := trainer.Average(ctx, m.InterTrainer(), params)
		assert.EqualValues(t, 2*(1+m.RankInTrainer())*4, m.Stats().BytesSent, "only the parameters count")
		assert.Equal(t, float32(2+m.RankInTrainer()), params[0].At(1, 0))
		return err
	}))
}

func TestAverageOfTiedParameters(t *testing.T) {
	run(t, 2, func(ctx context.Context, c *engine.Comm) error {
		all := zeros([2]int{300, 4})[0]
		fill(all, func(int, int) float32 { return float32(2 * c.Rank()) })
		err := trainer.Average(ctx, c, []*dense{all.Slice(0, 300, 0, 3), all.Slice(0, 300, 1, 4), all.Slice(0, 300, 0, 4)})
		assert.Equal(t, slices.Repeat([]float32{1}, 1200), elements(all))
		return err
	})
}
