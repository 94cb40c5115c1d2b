package optim_test

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/internal/testing/testkit"
	"github.com/lbcomm/lbcomm/matrix"
	"github.com/lbcomm/lbcomm/trainer"
	"github.com/lbcomm/lbcomm/trainer/optim"
)

const steps = 3

func matchesSerial[F float](r *rank, shape mesh, specs []spec, how recipe, shard bool) {
	want, norms := how.serial(shape, specs, steps)
	m := newModel[F](r, shape, specs)
	o := m.optimizer(how.config(shard))
	for step := range steps {
		result := m.step(o, step)
		require.False(r, result.Skipped)
		require.InEpsilon(r, norms[step], result.Norm, tolerance[F]())
	}
	require.Equal(r, steps, o.Steps())
	m.requireWeights(want, tolerance[F]())
}

func TestEveryMeshMatchesSerial(t *testing.T) {
	for _, shape := range testkit.Cases([]mesh{{1, 1, 1}, {2, 2, 2}}, mesh{7, 1, 1}, mesh{1, 1, 4}, mesh{3, 1, 3}, mesh{1, 10, 1}) {
		t.Run(fmt.Sprint(shape), func(t *testing.T) {
			onHost(t, shape.size(), func(r *rank) {
				for i, how := range recipes {
					matchesSerial[float64](r, shape, small, how, i%2 == 0)
					matchesSerial[float32](r, shape, small, how, i%2 == 1)
				}
			})
		})
	}
}

func TestLargeParametersMatchSerial(t *testing.T) {
	for _, shard := range testkit.Cases([]bool{true}, false) {
		onHost(t, 2, func(r *rank) { matchesSerial[float64](r, mesh{2, 1, 1}, large, adamW, shard) })
	}
}

func TestShardingKeepsTheBits(t *testing.T) {
	shape := mesh{3, 1, 2}
	onHost(t, shape.size(), func(r *rank) {
		for _, how := range recipes {
			how.MaxNorm = 0 // shards sum the norm in another order
			var weights [][][]float32
			for _, shard := range []bool{false, true} {
				m := newModel[float32](r, shape, small)
				o := m.optimizer(how.config(shard))
				for step := range steps {
					m.step(o, step)
				}
				weights = append(weights, m.weights())
			}
			require.Equal(r, weights[0], weights[1])
		}
	})
}

func TestGradientsFromASynchronizer(t *testing.T) {
	shape := mesh{3, 1, 2}
	want, norms := adamW.serial(shape, small, steps)
	everywhere(t, shape.size(), func(r *rank) {
		for _, shard := range []bool{false, true} {
			m, cfg := newModel[float64](r, shape, small), adamW.config(shard)
			cfg.Averaged = true
			o := m.optimizer(cfg)
			var grads []*matrix.Dense[float64]
			for _, p := range m.params {
				grads = append(grads, p.Grad.Local())
			}
			sync, err := trainer.NewSynchronizer(r.ctx, m.data, grads, trainer.SyncConfig{})
			require.NoError(r, err)
			r.cleanup(sync.Close)
			for step := range steps {
				_, err := sync.Begin(r.ctx, m.backward(step))
				require.NoError(r, err)
				require.NoError(r, sync.Wait())
				averaged := m.read(grads[0])
				result, err := o.Step(r.ctx, rate(step), 0)
				require.NoError(r, err)
				require.InEpsilon(r, norms[step], result.Norm, 1e-12)
				require.Equal(r, averaged, m.read(grads[0]))
			}
			m.requireWeights(want, 1e-12)
		}
	})
}

// Each rank in turn spoils one element of a replicated parameter, of which the norm counts
// only one copy. The steps that follow show that the state is as it was.
func TestNonFiniteStepsAreSkippedOnAllRanks(t *testing.T) {
	shape := mesh{2, 2, 2}
	want, _ := adamW.serial(shape, small, steps)
	everywhere(t, shape.size(), func(r *rank) {
		for _, shard := range []bool{false, true} {
			m := newModel[float32](r, shape, small)
			o := m.optimizer(adamW.config(shard))
			m.step(o, 0)
			before := m.weights()
			for culprit := range shape.size() {
				name := []string{"w2", "w1"}[culprit/shape.tensor%shape.stages]
				samples := m.backward(1)
				if r.comm.Rank() == culprit {
					i := slices.IndexFunc(m.params, func(p optim.Param[float32]) bool { return p.Name == name })
					m.fill(m.params[i].Grad.Local().Slice(0, 1, 3, 4), func(int) float64 { return []float64{math.NaN(), math.Inf(1), math.Inf(-1)}[culprit%3] })
				}
				result, err := o.Step(r.ctx, 1, samples)
				require.NoError(r, err)
				require.True(r, result.Skipped)
				require.Equal(r, name, result.NonFinite)
				require.True(r, math.IsNaN(result.Norm) || math.IsInf(result.Norm, 1))
			}
			require.Equal(r, before, m.weights())
			require.Equal(r, 1, o.Steps())
			m.step(o, 1)
			m.step(o, 2)
			m.requireWeights(want, tolerance[float32]())
		}
	})
}

// The second stage has no parameters, and two ranks of the first own no element of the state.
func TestRanksMayHoldNothing(t *testing.T) {
	shape := mesh{3, 2, 1}
	everywhere(t, shape.size(), func(r *rank) { matchesSerial[float64](r, shape, []spec{{rows: 1, cols: 1}}, adamW, true) })
}

func TestTheNormOfLargeFloat32sDoesNotOverflow(t *testing.T) {
	everywhere(t, 1, func(r *rank) {
		m := newModel[float32](r, mesh{1, 1, 1}, []spec{{rows: 4, cols: 16}})
		m.fill(m.params[0].Value, func(int) float64 { return 0 })
		m.fill(m.params[0].Grad, func(int) float64 { return 0x1p100 })
		result, err := m.optimizer(optim.Config{Method: optim.SGD(0), MaxNorm: 8}).Step(r.ctx, 1, 1)
		require.NoError(r, err)
		require.Equal(r, optim.Result{Norm: 0x1p103}, result)
		require.Equal(r, slices.Repeat([]float32{-1}, 64), m.read(m.params[0].Value))
	})
}

// deviceHasTheHostsBits does not clip, since a device sums the norm in another order.
func deviceHasTheHostsBits[F float](r *rank, shape mesh, specs []spec, how recipe, shard bool) {
	how.MaxNorm = 0
	host := *r
	host.stream = nil
	want, got := newModel[F](&host, shape, specs), newModel[F](r, shape, specs)
	onHost, onDevice := want.optimizer(how.config(shard)), got.optimizer(how.config(shard))
	for step := range 2 {
		require.InEpsilon(r, want.step(onHost, step).Norm, got.step(onDevice, step).Norm, 1e-12)
	}
	require.True(r, slices.EqualFunc(want.weights(), got.weights(), slices.Equal), "%T, %+v", F(0), how)
	for _, padding := range got.frames {
		require.False(r, slices.ContainsFunc(got.read(padding), func(x F) bool { return x != 0 }))
	}
}

func TestDevicesGiveTheHostsBits(t *testing.T) {
	// There are more than one launch takes, and some take several blocks of either kernel.
	specs := slices.Concat(slices.Repeat(small, 7), []spec{{17, 1001, nil, 0, 0.1}, {1001, 17, nil, 1, 0.1}})
	for _, shape := range testkit.Cases([]mesh{{3, 1, 1}}, mesh{1, 1, 1}, mesh{2, 1, 2}) {
		t.Run(fmt.Sprint(shape), func(t *testing.T) {
			onDevices(t, shape.size(), func(r *rank) {
				for i, how := range recipes[:3] {
					deviceHasTheHostsBits[float32](r, shape, specs, how, i%2 == 0)
					deviceHasTheHostsBits[float64](r, shape, specs, how, i%2 == 1)
				}
			})
		})
	}
}

func TestDevicesSendLargeParametersInPlace(t *testing.T) {
	testkit.SkipUnlessSlow(t)
	onDevices(t, 2, func(r *rank) {
		deviceHasTheHostsBits[float64](r, mesh{2, 1, 1}, []spec{{rows: 725, cols: 725}}, adamW, true)
	})
}
