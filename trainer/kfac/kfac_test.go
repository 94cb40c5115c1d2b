package kfac_test

import (
	"context"
	"fmt"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gonum.org/v1/gonum/mat"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
	"github.com/lbcomm/lbcomm/lbcomm"
	"github.com/lbcomm/lbcomm/matrix"
	"github.com/lbcomm/lbcomm/trainer/kfac"
)

func TestMain(m *testing.M) { testkit.Main(m) }

// mode is a way to lay out a trainer.
type mode struct {
	ranks int
	lbcomm.SubgridConfig
}

func (m mode) split() bool { return m.Primary != m.ranks }

func (m mode) String() string {
	return fmt.Sprintf("%d+%d,two=%t,async=%t,topo=%t", m.Primary, m.ranks-m.Primary, m.TwoModels, m.Async, m.TopologyAware)
}

// modes returns all the modes for the given numbers of primary and secondary ranks.
func modes(sides ...[2]int) (all []mode) {
	for _, s := range sides {
		for bits := range 8 {
			m := mode{s[0] + s[1], lbcomm.SubgridConfig{Primary: s[0], TwoModels: bits&1 != 0, Async: bits&2 != 0, TopologyAware: bits&4 != 0}}
			if (m.split() || bits == 0) && (s[0] > 1 || !m.TopologyAware) {
				all = append(all, m)
			}
		}
	}
	return all
}

func (m mode) run(t *testing.T, rank func(context.Context, *lbcomm.Manager) error) {
	assert.NoError(t, lbcomm.RunLocal(testkit.Context(t), m.ranks, engine.Config{}, func(ctx context.Context, manager *lbcomm.Manager) error {
		if err := manager.SplitTrainerGrid(ctx, m.SubgridConfig); err != nil {
			return err
		}
		return rank(ctx, manager)
	}))
}

func (n network) layers() (layers []kfac.Layer[float64]) {
	for i, l := range n {
		layers = append(layers, kfac.Layer[float64]{Name: fmt.Sprint("fc", i), Weights: matrix.FromGonum(l.w), WeightGrad: matrix.FromGonum(l.dw)})
		if l.b != nil {
			layers[i].Bias, layers[i].BiasGrad = matrix.FromGonum(l.b), matrix.FromGonum(l.db)
		}
	}
	return layers
}

// sharedPasses gives the ranks shares that are unequal, change with the step, and are at times empty.
func (n network) sharedPasses(ctx context.Context, m *lbcomm.Manager, step int) ([]kfac.Samples[float64], error) {
	c := m.Trainer()
	bound := func(r int) int { return batchSize * r * r * r / (c.Size() * c.Size() * c.Size()) }
	share := (c.Rank() + step) % c.Size()
	from, to := bound(share), bound(share+1)
	samples := make([]kfac.Samples[float64], len(n))
	if from < to {
		n.passes(step, from, to)
		for i, l := range n {
			samples[i] = kfac.Samples[float64]{Inputs: matrix.FromGonum(l.x), Errors: matrix.FromGonum(l.e)}
		}
	}
	if m.GridType() == lbcomm.SecondaryGrid {
		return samples, nil
	}
	for _, p := range n.parameters() {
		p[1].Scale(float64(to-from)/batchSize, p[1])
		if err := matrix.AllReduce(ctx, c, matrix.FromGonum(p[1]), engine.Sum); err != nil {
			return nil, err
		}
	}
	return samples, nil
}

func trainAndCompare(ctx context.Context, t *testing.T, m *lbcomm.Manager, cfg kfac.Config, want network) error {
	trains := m.GridType() != lbcomm.SecondaryGrid
	n := newNetwork(1)
	if !trains {
		n = newNetwork(2) // so that weights which fail to arrive show
	}
	p, err := kfac.New(ctx, m, n.layers(), cfg)
	if err != nil {
		return err
	}
	defer p.Close(ctx)
	for step := range steps {
		// Transfers must survive the context of the step that starts them.
		stepCtx, cancel := context.WithCancel(ctx)
		err := p.Step(stepCtx, rate, func(ctx context.Context) ([]kfac.Samples[float64], error) {
			assert.True(t, trains || m.Subgrid().TwoModels, "passes on the secondary grid of one model")
			return n.sharedPasses(ctx, m, step)
		})
		cancel()
		if err != nil {
			return err
		}
		if trains {
			n.update()
		}
	}
	for i, got := range n.parameters() {
		var diff mat.Dense
		diff.Sub(got[0], want.parameters()[i][0])
		assert.True(t, !trains || mat.Norm(&diff, 2) < 1e-9, "parameter %d is off by %g", i, mat.Norm(&diff, 2))
	}
	return p.Close(ctx)
}

func TestEveryModeMatchesTheSerialMethod(t *testing.T) {
	every := func(n int) func(int) int { return func(int) int { return n } }
	usual := [2]float64{0.03, 0.03}
	for name, c := range map[string]struct {
		cfg    kfac.Config
		serial method
	}{
		"defaults": {
			kfac.Config{},
			method{decay: 0.99, scale: 1, maxStep: math.Sqrt(0.001), start: usual, target: usual, warmup: 100, computeEvery: 1, updateEvery: every(1)},
		},
		"ramps": {
			kfac.Config{
				InputDamping: kfac.Damping{Start: 1, Target: 0.1, Warmup: 8}, ErrorDamping: kfac.Damping{Start: 0.5, Target: 0.2, Warmup: 8},
				BalanceDamping: true, Decay: 0.8, Scale: 0.7, MaxStep: 0.1, SpreadPreconditioning: true,
				ComputeInterval: 2, UpdateInterval: kfac.Interval{Start: 1, Target: 6, Ramp: 10},
			},
			method{
				decay: 0.8, scale: 0.7, maxStep: 0.1, start: [2]float64{1, 0.5}, target: [2]float64{0.1, 0.2}, warmup: 8, balance: true,
				computeEvery: 2, updateEvery: func(step int) int { return 1 + min(step/2, 5) },
			},
		},
		"idle compute steps": {
			kfac.Config{
				InputDamping: kfac.Damping{Start: 1}, Decay: -1, MaxStep: -1, InvertOnRoot: true,
				ComputeInterval: 2, UpdateInterval: kfac.Interval{Start: 3},
			},
			method{scale: 1, maxStep: math.Inf(1), start: [2]float64{1, 0.03}, target: [2]float64{1, 0.03}, warmup: 1, computeEvery: 2, updateEvery: every(3)},
		},
	} {
		want := map[bool]network{false: c.serial.train(false), true: c.serial.train(true)}
		require.False(t, mat.EqualApprox(want[false][0].w, want[true][0].w, 1e-4), "the lag should matter")
		for _, mode := range modes([2]int{1, 0}, [2]int{2, 0}, [2]int{4, 0}, [2]int{1, 1}, [2]int{2, 2}, [2]int{3, 2}, [2]int{2, 4}) {
			t.Run(name+"/"+mode.String(), func(t *testing.T) {
				mode.run(t, func(ctx context.Context, m *lbcomm.Manager) error {
					return trainAndCompare(ctx, t, m, c.cfg, want[mode.split()])
				})
			})
		}
	}
}

func TestTrainersAreIndependent(t *testing.T) {
	require.NoError(t, lbcomm.RunLocal(testkit.Context(t), 6, engine.Config{Transport: "tcp"}, func(ctx context.Context, m *lbcomm.Manager) error {
		if err := m.SplitTrainers(ctx, 3, 0); err != nil {
			return err
		}
		if err := m.SplitTrainerGrid(ctx, lbcomm.SubgridConfig{Async: true}); err != nil {
			return err
		}
		interval, usual := 1+m.TrainerIndex(), [2]float64{0.03, 0.03}
		serial := method{
			decay: 0.99, scale: 1, maxStep: math.Sqrt(0.001), start: usual, target: usual, warmup: 1,
			computeEvery: interval, updateEvery: func(int) int { return 1 },
		}
		return trainAndCompare(ctx, t, m, kfac.Config{ComputeInterval: interval}, serial.train(true))
	}))
}
