package kfac_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/mat"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
	"github.com/lbcomm/lbcomm/lbcomm"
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

// cases is testkit.Cases, without the further ones under the race detector, which makes these
// tests ten times as slow.
func cases[T any](always []T, further ...T) []T {
	if testkit.Race {
		return always
	}
	return testkit.Cases(always, further...)
}

// someModes samples the layouts, for tests that multiply them by many settings. By default
// successive turns get two different ones each.
func someModes(turn int) []mode {
	all := []mode{
		{3, lbcomm.SubgridConfig{Primary: 3}},
		{4, lbcomm.SubgridConfig{Primary: 2, Async: true, TopologyAware: true}},
		{2, lbcomm.SubgridConfig{Primary: 1}},
		{3, lbcomm.SubgridConfig{Primary: 1, Async: true, TwoModels: true}},
	}
	if testkit.Race { // for which the transfers in the background matter most
		return []mode{all[turn%2*2+1]}
	}
	return cases([]mode{all[turn%2*2], all[turn%2*2+1]}, all[2-turn%2*2], all[3-turn%2*2])
}

func dampingAt(step int) (input, errors float64) { return 0.5 / float64(1+step/4), 0.02 }

// settings pairs each way of using the package with its serial form.
var settings = map[string]struct {
	setup
	serial method
}{
	"defaults": {setup{specs: perceptron}, usual(func(*method) {})},
	"ramps": {
		setup{specs: narrow, cfg: kfac.Config{
			InputDamping: kfac.Damping{Start: 1, Target: 0.1, Warmup: 8}, ErrorDamping: kfac.Damping{Start: 0.5, Target: 0.2, Warmup: 8},
			BalanceDamping: true, Decay: 0.8, Scale: 0.7, MaxStep: 0.1, SpreadPreconditioning: true,
			ComputeInterval: 2, UpdateInterval: kfac.Interval{Start: 1, Target: 6, Ramp: 10},
		}},
		method{
			decay: 0.8, scale: 0.7, maxStep: 0.1, start: [2]float64{1, 0.5}, target: [2]float64{0.1, 0.2}, warmup: 8, balance: true,
			computeEvery: 2, updateEvery: func(step int) int { return 1 + min(step/2, 5) },
		},
	},
	"idle compute steps": {
		setup{specs: narrow, cfg: kfac.Config{
			InputDamping: kfac.Damping{Start: 1}, Decay: -1, MaxStep: -1, InvertOnRoot: true,
			ComputeInterval: 2, UpdateInterval: kfac.Interval{Start: 3},
		}},
		method{scale: 1, maxStep: math.Inf(1), start: [2]float64{1, 0.03}, target: [2]float64{1, 0.03}, warmup: 1, computeEvery: 2, updateEvery: every(3)},
	},
	"positions and normalization": {
		setup{specs: convolutional, cfg: kfac.Config{BalanceDamping: true}},
		usual(func(k *method) { k.balance = true }),
	},
	"micro-batches and KLClip": {
		setup{specs: convolutional, microBatches: true, cfg: kfac.Config{KLClip: 0.003, Scale: 0.7, MaxStep: 1e-6, SpreadPreconditioning: true}},
		usual(func(k *method) { k.klClip, k.scale = 0.003, 0.7 }),
	},
	"Eigen and DampingAt": {
		setup{specs: convolutional, method: kfac.Eigen[float64](), cfg: kfac.Config{
			DampingAt: dampingAt, KLClip: 1e-4, ComputeInterval: 2, UpdateInterval: kfac.Interval{Start: 3},
		}},
		usual(func(k *method) {
			k.eigen, k.dampingAt, k.klClip, k.computeEvery, k.updateEvery = true, dampingAt, 1e-4, 2, every(3)
		}),
	},
	"EKFAC": {
		setup{specs: convolutional, method: ekfacMethod{kfac.Eigen[float64]()}, microBatches: true, cfg: kfac.Config{
			DampingAt: dampingAt, Decay: 0.7, UpdateInterval: kfac.Interval{Start: 3}, SpreadPreconditioning: true,
		}},
		usual(func(k *method) {
			k.eigen, k.ekfac, k.dampingAt, k.decay, k.updateEvery = true, true, dampingAt, 0.7, every(3)
		}),
	},
	"some Dist layers": {
		setup{specs: convolutional, dist: []int{0, 1, 3}, cfg: kfac.Config{ComputeInterval: 3}},
		usual(func(k *method) { k.computeEvery = 3 }),
	},
	"only Dist layers": {
		setup{specs: convolutional, dist: []int{0, 1, 2, 3, 4}, cfg: kfac.Config{ComputeInterval: 3, KLClip: 1e-3, SpreadPreconditioning: true}},
		usual(func(k *method) { k.computeEvery, k.klClip = 3, 1e-3 }),
	},
	"AcrossTrainers": {
		setup{specs: convolutional, method: ekfacMethod{kfac.Eigen[float64]()}, cfg: kfac.Config{AcrossTrainers: true, BalanceDamping: true, ComputeInterval: 2}},
		usual(func(k *method) { k.eigen, k.ekfac, k.balance, k.computeEvery = true, true, true, 2 }),
	},
}

func TestEveryModeMatchesTheSerialMethod(t *testing.T) {
	t.Parallel()
	for turn, name := range slices.Sorted(maps.Keys(settings)) {
		c := settings[name]
		want, factors := map[bool]network{}, map[bool][]averages{}
		for _, lag := range []bool{false, true} {
			want[lag], factors[lag] = c.serial.train(c.specs, lag)
		}
		require.False(t, mat.EqualApprox(want[false][0].w, want[true][0].w, 1e-4), "%s: the lag should matter", name)
		further := []mode{{5, lbcomm.SubgridConfig{Primary: 3, TwoModels: true}}}
		if name == "ramps" {
			further = modes([2]int{1, 0}, [2]int{7, 0}, [2]int{3, 2}, [2]int{2, 4})
		}
		for _, mode := range cases(someModes(turn), further...) {
			t.Run(name+"/"+mode.String(), func(t *testing.T) {
				c.run(t, mode, func(ctx context.Context, s *session) error {
					if err := s.trainUntil(ctx, steps); err != nil {
						return err
					}
					s.assertNear(t, want[mode.split()], 1e-9)
					return s.assertFactors(ctx, t, factors[mode.split()])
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
		interval := 1 + m.TrainerIndex()
		want, _ := usual(func(k *method) { k.computeEvery = interval }).train(narrow, true)
		return setup{specs: narrow, cfg: kfac.Config{ComputeInterval: interval}}.start(ctx, m, nil, func(ctx context.Context, s *session) error {
			err := s.trainUntil(ctx, steps)
			s.assertNear(t, want, 1e-9)
			return err
		})
	}))
}

func TestDampingAndStats(t *testing.T) {
	for _, mode := range modes([2]int{1, 0}, [2]int{1, 1}) {
		var all [2]kfac.Stats
		setup{specs: perceptron, cfg: kfac.Config{DampingAt: dampingAt, ComputeInterval: 4}}.run(t, mode, func(ctx context.Context, s *session) error {
			err := s.trainUntil(ctx, 7)
			input, _ := s.p.Damping()
			assert.Equal(t, 0.25, input)
			assert.Equal(t, 7, s.p.Steps())
			err = errors.Join(err, s.p.Close(ctx))

			got, forms := s.p.Stats(), s.m.GridType() != lbcomm.PrimaryGrid
			all[s.m.World().Rank()] = got
			if runtime.GOOS != "windows" { // whose clock may not tick during a phase
				assert.Equal(t, []bool{s.trains || mode.TwoModels, forms, forms, s.trains, mode.split()},
					[]bool{got.Passes > 0, got.Factors > 0, got.Decompose > 0, got.Precondition > 0, got.Stalled > 0}, mode)
			}
			return err
		})
		assert.Equal(t, all[0].BytesSent, all[1].BytesReceived, mode)
		assert.Equal(t, all[1].BytesSent, all[0].BytesReceived, mode)
		assert.Equal(t, mode.split(), all[0].BytesSent > 2*8*67*5, "%v: two steps' weights, or more", mode)
		assert.Equal(t, mode.split(), all[0].BytesReceived > 8*68*69/2, "%v: an inverse, or more", mode)
	}
}

func TestTraceShowsThePhases(t *testing.T) {
	path := filepath.Join(t.TempDir(), "trace.json")
	require.NoError(t, lbcomm.RunLocal(testkit.Context(t), 2, engine.Config{Trace: path}, func(ctx context.Context, m *lbcomm.Manager) error {
		if err := m.SplitTrainerGrid(ctx, lbcomm.SubgridConfig{Primary: 1}); err != nil {
			return err
		}
		return setup{specs: convolutional}.start(ctx, m, nil, func(ctx context.Context, s *session) error { return s.trainUntil(ctx, 2) })
	}))
	trace, err := os.ReadFile(path)
	require.NoError(t, err)
	for _, phase := range []string{"passes", "factors", "decompose", "precondition", "stalled"} {
		assert.Contains(t, string(trace), `"kfac `+phase+`"`)
	}
}

// counting adds up the cost of what one rank decomposes.
type counting struct {
	kfac.Method[float32]
	cost *float64
}

func (c counting) Decompose(f kfac.Factor[float64]) error {
	order, _ := f.Matrix.Dims()
	*c.cost += math.Pow(float64(order), 3)
	return nil
}

// Dealing factors in turn would give one rank twice the mean in the first case, and dealing
// whole layers would in the second.
func TestFactorsAreBalancedOverFourSecondaryRanks(t *testing.T) {
	for _, widths := range [][]int{{60, 8, 60, 8, 60}, {8, 60, 60, 8}, {40, 64, 10, 48, 12, 64, 32, 48, 10}, {49, 64, 64, 32, 32, 16, 10}} {
		costs := make([]float64, 5)
		mode{5, lbcomm.SubgridConfig{Primary: 1}}.run(t, func(ctx context.Context, m *lbcomm.Manager) error {
			var layers []kfac.Layer[float32]
			var seen samples
			for i, out := range widths[1:] {
				method := counting{kfac.Eigen[float32](), &costs[m.World().Rank()]}
				layers = append(layers, kfac.Layer[float32]{Weights: dense(widths[i], out), WeightGrad: dense(widths[i], out), Method: method})
				seen = append(seen, kfac.Samples[float32]{Inputs: dense(1, widths[i]), Errors: dense(1, out)})
			}
			p, err := kfac.New(ctx, m, layers, kfac.Config{})
			if err != nil {
				return err
			}
			return errors.Join(p.Step(ctx, rate, func(context.Context) (samples, error) { return seen, nil }), p.Close(ctx))
		})
		assert.Zero(t, costs[0])
		assert.Less(t, slices.Max(costs), 1.3*floats.Sum(costs)/4, widths)
	}
}
