package kfac_test

import (
	"cmp"
	"context"
	"errors"
	"math"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
	"github.com/lbcomm/lbcomm/lbcomm"
	"github.com/lbcomm/lbcomm/matrix"
	"github.com/lbcomm/lbcomm/trainer/kfac"
)

type samples = []kfac.Samples[float32]

func dense(rows, cols int) *matrix.Dense[float32] { return matrix.NewDense[float32](rows, cols, nil) }

func twoLayers() []kfac.Layer[float32] {
	return []kfac.Layer[float32]{
		{Name: "hidden", Weights: dense(3, 2), WeightGrad: dense(3, 2), Bias: dense(1, 2), BiasGrad: dense(1, 2)},
		{Name: "head", Weights: dense(2, 2), WeightGrad: dense(2, 2)},
	}
}

func goodPasses(context.Context) (samples, error) {
	return samples{{Inputs: dense(1, 3), Errors: dense(1, 2)}, {Inputs: dense(1, 2), Errors: dense(1, 2)}}, nil
}

// newOnAll keeps one rank's failure in Step from reaching the others in New.
func newOnAll(ctx context.Context, m *lbcomm.Manager, cfg kfac.Config) (*kfac.Preconditioner[float32], error) {
	p, err := kfac.New(ctx, m, twoLayers(), cfg)
	return p, errors.Join(err, m.World().Barrier(ctx))
}

// withPreconditioner runs each rank of each kind of mode, in a subtest.
func withPreconditioner(t *testing.T, cfg kfac.Config, rank func(context.Context, *testing.T, *lbcomm.Manager, *kfac.Preconditioner[float32])) {
	for _, mode := range modes([2]int{3, 0}, [2]int{2, 3}) {
		if mode.TopologyAware {
			continue
		}
		t.Run(mode.String(), func(t *testing.T) {
			mode.run(t, func(ctx context.Context, m *lbcomm.Manager) error {
				p, err := newOnAll(ctx, m, cfg)
				if err != nil {
					return err
				}
				rank(ctx, t, m, p)
				return p.Close(ctx)
			})
		})
	}
}

// firstError steps until it gets an error.
func firstError(ctx context.Context, p *kfac.Preconditioner[float32], passes kfac.Passes[float32]) (step int, err error) {
	for step = range 10 {
		if err = p.Step(ctx, rate, passes); err != nil {
			break
		}
	}
	return step, err
}

func TestIndefiniteFactorNamesItsLayerEverywhere(t *testing.T) {
	for name, c := range map[string]struct {
		inputs, errors []float32
		want           string
	}{
		"NaN":              {[]float32{0, 0}, []float32{0, float32(math.NaN())}, `layer 1 "head": the error factor`},
		"infinity":         {[]float32{0, float32(math.Inf(1))}, []float32{0, 0}, `layer 1 "head": the input factor`},
		"damping vanishes": {[]float32{1 << 40, 1 << 40}, []float32{0, 0}, `layer 1 "head": the input factor`},
	} {
		passes := func(ctx context.Context) (samples, error) {
			s, err := goodPasses(ctx)
			s[1] = kfac.Samples[float32]{Inputs: matrix.NewDense(1, 2, c.inputs), Errors: matrix.NewDense(1, 2, c.errors)}
			return s, err
		}
		t.Run(name, func(t *testing.T) {
			withPreconditioner(t, kfac.Config{ComputeInterval: 3, BalanceDamping: true}, func(ctx context.Context, t *testing.T, m *lbcomm.Manager, p *kfac.Preconditioner[float32]) {
				step, err := firstError(ctx, p, passes)
				assert.ErrorIs(t, err, kfac.ErrNotPositiveDefinite)
				assert.ErrorContains(t, err, c.want)
				assert.Equal(t, map[bool]int{true: 0, false: 3}[m.GridType() == lbcomm.NoGrid], step)
				assert.Equal(t, err, p.Step(ctx, rate, goodPasses))
			})
		})
	}
}

func TestGradientsAreUntouchedUntilThereAreSamples(t *testing.T) {
	for _, mode := range modes([2]int{2, 0}, [2]int{1, 1}) {
		mode.run(t, func(ctx context.Context, m *lbcomm.Manager) error {
			layers := twoLayers()
			layers[1].WeightGrad.Set(1, 0, 5)
			p, err := kfac.New(ctx, m, layers, kfac.Config{BalanceDamping: true, MaxStep: -1})
			if err != nil {
				return err
			}
			_, err = firstError(ctx, p, func(context.Context) (samples, error) { return make(samples, 2), nil })
			assert.Equal(t, float32(5), layers[1].WeightGrad.At(1, 0))
			return errors.Join(err, p.Close(ctx))
		})
	}
}

func TestRateOfZeroClipsNothing(t *testing.T) {
	mode{1, lbcomm.SubgridConfig{Primary: 1}}.run(t, func(ctx context.Context, m *lbcomm.Manager) error {
		layers := twoLayers()
		layers[1].WeightGrad.Set(1, 0, 5)
		p, err := kfac.New(ctx, m, layers, kfac.Config{})
		if err != nil {
			return err
		}
		for _, zero := range []float64{0, math.Copysign(0, -1)} {
			assert.NoError(t, p.Step(ctx, zero, func(context.Context) (samples, error) { return make(samples, 2), nil }))
			assert.Equal(t, float32(5), layers[1].WeightGrad.At(1, 0))
		}
		assert.NoError(t, p.Close(ctx))
		assert.ErrorIs(t, p.Step(ctx, rate, goodPasses), engine.ErrClosed)
		return nil
	})
}

func TestOneRanksFailureReachesAll(t *testing.T) {
	errDisk := errors.New("the disk is full")
	for _, c := range []struct {
		bad      kfac.Passes[float32]
		sentinel error
		want     string
	}{
		{func(context.Context) (samples, error) { return nil, errDisk }, engine.ErrAborted, errDisk.Error()},
		{func(context.Context) (samples, error) { return nil, engine.ErrClosed }, engine.ErrAborted, "closed"},
		{func(context.Context) (samples, error) { return nil, nil }, engine.ErrInvalid, "for 0 layers"},
		{func(ctx context.Context) (samples, error) {
			s, err := goodPasses(ctx)
			s[1].Inputs = dense(2, 2)
			return s, err
		}, engine.ErrInvalid, `layer 1 "head": Inputs is 2×2 and Errors 1×2; want 1×2 and 1×2`},
	} {
		withPreconditioner(t, kfac.Config{}, func(ctx context.Context, t *testing.T, m *lbcomm.Manager, p *kfac.Preconditioner[float32]) {
			passes, culprit := goodPasses, 1
			if m.Subgrid().TwoModels {
				culprit = m.SecondaryRanks()[1]
			}
			if m.World().Rank() == culprit {
				passes = c.bad
			}
			_, err := firstError(ctx, p, passes)
			assert.ErrorIs(t, err, c.sentinel)
			assert.ErrorContains(t, err, c.want)
			assert.Equal(t, m.World().Rank() == culprit && c.want == errDisk.Error(), errors.Is(err, errDisk))
			if failure := new(engine.OpError); assert.ErrorAs(t, err, &failure) {
				assert.Equal(t, []int{culprit}, failure.Ranks)
			}
		})
	}
}

// averagingPasses needs all the ranks that train, as real passes do.
func averagingPasses(m *lbcomm.Manager) kfac.Passes[float32] {
	return func(ctx context.Context) (samples, error) {
		if m.GridType() != lbcomm.SecondaryGrid {
			if err := m.Trainer().Barrier(ctx); err != nil {
				return nil, err
			}
		}
		return goodPasses(ctx)
	}
}

func TestFailureEndsTheOtherRanksPasses(t *testing.T) {
	for _, mode := range modes([2]int{2, 0}, [2]int{2, 1}) {
		mode.run(t, func(ctx context.Context, m *lbcomm.Manager) error {
			p, err := newOnAll(ctx, m, kfac.Config{})
			if err != nil {
				return err
			}
			passes := averagingPasses(m)
			if m.World().Rank() == 0 {
				passes = nil
			}
			_, err = firstError(ctx, p, passes)
			assert.ErrorIs(t, err, engine.ErrInvalid)
			return errors.Join(p.Close(ctx), m.World().Barrier(ctx))
		})
	}
}

// Rank 0 gives up between steps, and closes before it has told the others.
func TestCloseDoesNotWaitForTheOthersNextStep(t *testing.T) {
	errDisk := errors.New("the disk is full")
	for _, mode := range modes([2]int{2, 1}) {
		err := lbcomm.RunLocal(testkit.Context(t), mode.ranks, engine.Config{}, func(ctx context.Context, m *lbcomm.Manager) error {
			if err := m.SplitTrainerGrid(ctx, mode.SubgridConfig); err != nil {
				return err
			}
			p, err := kfac.New(ctx, m, twoLayers(), kfac.Config{ComputeInterval: 3})
			if err != nil {
				return err
			}
			if m.World().Rank() == 0 {
				return cmp.Or(p.Step(ctx, rate, averagingPasses(m)), p.Close(ctx), errDisk)
			}
			_, err = firstError(ctx, p, averagingPasses(m))
			return errors.Join(err, p.Close(ctx))
		})
		assert.ErrorIs(t, err, errDisk, mode)
	}
}

func TestCancellationEndsTheWait(t *testing.T) {
	for _, mode := range modes([2]int{1, 1}) {
		mode.run(t, func(ctx context.Context, m *lbcomm.Manager) error {
			p, err := newOnAll(ctx, m, kfac.Config{})
			if err != nil {
				return err
			}
			defer p.Close(ctx)
			if m.GridType() == lbcomm.SecondaryGrid { // the primary never steps
				cancelled, cancel := context.WithCancel(ctx)
				cancel()
				assert.ErrorIs(t, p.Step(cancelled, rate, goodPasses), context.Canceled)
			}
			return m.World().Barrier(ctx)
		})
	}
}

func TestSideThatStopsEarlyIsAnError(t *testing.T) {
	var cases sync.WaitGroup // each is idle until a rank notices that its peer has closed
	defer cases.Wait()
	for _, mode := range modes([2]int{1, 1}) {
		for quitter := range 2 {
			rank := func(ctx context.Context, m *lbcomm.Manager) error {
				p, err := newOnAll(ctx, m, kfac.Config{})
				if err != nil {
					return err
				}
				if m.World().Rank() == quitter {
					assert.NoError(t, p.Step(ctx, rate, goodPasses))
				} else {
					_, err := firstError(ctx, p, goodPasses)
					assert.ErrorIs(t, err, engine.ErrPeerLost)
				}
				return p.Close(ctx)
			}
			cases.Go(func() { mode.run(t, rank) })
		}
	}
}

func TestNewRefusesOnAllRanks(t *testing.T) {
	type arguments struct {
		layers []kfac.Layer[float32]
		kfac.Config
	}
	cases := []struct {
		spoil    func(*arguments)
		sentinel error
		want     string
	}{
		{func(a *arguments) { a.layers = nil }, engine.ErrInvalid, "no layers"},
		{func(a *arguments) { a.layers[1].Weights = nil }, engine.ErrInvalid, `"head": Weights is 0×0`},
		{func(a *arguments) { a.layers[1].Weights = dense(1<<14+1, 1) }, engine.ErrInvalid, "want 1 to 16384"},
		{func(a *arguments) { a.layers[0].WeightGrad = dense(2, 3) }, engine.ErrInvalid, "WeightGrad is 2×3; want 3×2"},
		{func(a *arguments) { a.layers[0].BiasGrad = nil }, engine.ErrInvalid, "want both 1×2"},
		{func(a *arguments) { a.InputDamping.Start = -1 }, engine.ErrInvalid, "InputDamping"},
		{func(a *arguments) { a.ErrorDamping.Target = math.Inf(1) }, engine.ErrInvalid, "ErrorDamping"},
		{func(a *arguments) { a.Decay = 1 }, engine.ErrInvalid, "Decay is 1"},
		{func(a *arguments) { a.ComputeInterval = -2 }, engine.ErrInvalid, "ComputeInterval is -2"},
		{func(a *arguments) { a.UpdateInterval.Target = -1 }, engine.ErrInvalid, "UpdateInterval"},
		{func(a *arguments) { a.Scale = math.NaN() }, engine.ErrInvalid, "Scale is NaN"},
		{func(a *arguments) { a.MaxStep = math.NaN() }, engine.ErrInvalid, "MaxStep is NaN"},
		{func(a *arguments) { a.layers = a.layers[:1] }, engine.ErrMismatch, "rank 2 passed float32 3×2+bias"},
		{func(a *arguments) { a.ComputeInterval = 7 }, engine.ErrMismatch, "ComputeInterval:7"},
	}
	mode{3, lbcomm.SubgridConfig{Primary: 1}}.run(t, func(ctx context.Context, m *lbcomm.Manager) error {
		for _, c := range cases {
			a := arguments{layers: twoLayers()}
			if m.World().Rank() == 2 {
				c.spoil(&a)
			}
			_, err := kfac.New(ctx, m, a.layers, a.Config)
			assert.ErrorIs(t, err, c.sentinel)
			assert.ErrorContains(t, err, c.want)
		}
		return nil
	})
}

func TestBadRate(t *testing.T) {
	withPreconditioner(t, kfac.Config{}, func(ctx context.Context, t *testing.T, _ *lbcomm.Manager, p *kfac.Preconditioner[float32]) {
		assert.ErrorIs(t, p.Step(ctx, math.NaN(), goodPasses), engine.ErrInvalid)
	})
}
