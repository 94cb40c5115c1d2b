package kfac_test

import (
	"cmp"
	"context"
	"errors"
	"math"
	"sync"
	"testing"
	"time"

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
	split := func(twoModels, async bool) mode {
		return mode{5, lbcomm.SubgridConfig{Primary: 2, TwoModels: twoModels, Async: async}}
	}
	for _, mode := range cases(append(modes([2]int{3, 0}), split(false, true), split(true, false)), split(false, false), split(true, true)) {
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
	passes := func(ctx context.Context) (samples, error) {
		s, err := goodPasses(ctx)
		s[1].Inputs = matrix.NewDense(1, 2, []float32{1 << 40, 1 << 40}) // beside which the damping vanishes
		return s, err
	}
	withPreconditioner(t, kfac.Config{ComputeInterval: 3, BalanceDamping: true}, func(ctx context.Context, t *testing.T, m *lbcomm.Manager, p *kfac.Preconditioner[float32]) {
		step, err := firstError(ctx, p, passes)
		assert.ErrorIs(t, err, kfac.ErrNotPositiveDefinite)
		assert.NotErrorIs(t, err, kfac.ErrNotFinite)
		assert.ErrorContains(t, err, `layer 1 "head": the input factor`)
		assert.Equal(t, map[bool]int{true: 0, false: 3}[m.GridType() == lbcomm.NoGrid], step)
		assert.Equal(t, err, p.Step(ctx, rate, goodPasses))
	})
}

func TestBatchThatIsNotFiniteLeavesNoTrace(t *testing.T) {
	t.Parallel()
	flaws := map[int]struct {
		spoil func(network)
		want  string
	}{
		0:  {func(n network) { n[0].x.Set(0, 0, math.Inf(1)) }, `layer 0 "fc0": the input factor`},
		6:  {func(n network) { n[1].e.Set(0, 1, math.NaN()) }, `layer 1 "fc1": the error factor`},
		8:  {func(n network) { n[2].dw.Set(1, 1, math.NaN()) }, `layer 2 "fc2": the gradient`},
		12: {func(n network) { n[3].x.Set(0, 0, 1e200) }, `layer 3 "fc3": the input factor`},
	}
	for turn, name := range []string{"Eigen and DampingAt", "AcrossTrainers"} {
		c := settings[name]
		for _, mode := range someModes(turn) {
			want, _ := c.serial.train(c.specs, mode.split())
			c.run(t, mode, func(ctx context.Context, s *session) error {
				for step := range steps {
					if flaw, found := flaws[step]; found {
						s.spoil = flaw.spoil
						err := s.trainUntil(ctx, step+1)
						assert.ErrorIs(t, err, kfac.ErrNotFinite)
						assert.ErrorIs(t, err, kfac.ErrNotPositiveDefinite)
						assert.ErrorContains(t, err, flaw.want)
						s.spoil = nil
					}
					if err := s.trainUntil(ctx, step+1); err != nil {
						return err
					}
				}
				s.assertNear(t, want, 1e-9)
				return nil
			})
		}
	}
}

// The grids do not talk between compute steps, and the primary does not wait for a second model.
func TestFlawsThatOnlyOneGridSees(t *testing.T) {
	for _, mode := range append(someModes(0), someModes(1)...) {
		setup{specs: convolutional, cfg: kfac.Config{ComputeInterval: 2}}.run(t, mode, func(ctx context.Context, s *session) error {
			var refused, want []int
			for call := range 8 {
				s.spoil = nil
				if call == 1 || call == 2 && !s.trains {
					s.spoil = func(n network) { n[0].x.Set(0, 0, math.NaN()); n[0].dw.Set(0, 0, math.NaN()) }
				}
				if err := s.trainUntil(ctx, s.p.Steps()+1); errors.Is(err, kfac.ErrNotFinite) {
					refused = append(refused, call)
				} else if err != nil {
					return err
				}
			}
			if s.trains {
				want = append(want, 1)
			}
			if mode.TwoModels {
				want = append(want, 4)
			}
			assert.Equal(t, want, refused, mode)
			return nil
		})
	}
}

// failing is a Method whose calls end as the test says.
type failing struct{ decompose, apply error }

func (f failing) Decompose(kfac.Factor[float64]) error { return f.decompose }

func (f failing) Apply(dst, _ *matrix.Dense[float64], _ *kfac.State[float64]) error {
	dst.Set(0, 0, math.NaN())
	return f.apply
}

func TestFailureOfAMethodReachesAll(t *testing.T) {
	t.Parallel()
	for method, sentinel := range map[failing]error{
		{decompose: errors.New("no luck")}:       engine.ErrAborted,
		{apply: errors.New("no luck")}:           engine.ErrAborted,
		{apply: kfac.ErrNotPositiveDefinite}:     engine.ErrAborted,
		{decompose: kfac.ErrNotPositiveDefinite}: kfac.ErrNotPositiveDefinite,
	} {
		for _, mode := range someModes(0) {
			c := setup{specs: convolutional[2:], method: method, cfg: kfac.Config{SpreadPreconditioning: true, AcrossTrainers: mode.Async}}
			c.run(t, mode, func(ctx context.Context, s *session) error {
				err := s.trainUntil(ctx, steps)
				assert.ErrorIs(t, err, sentinel, mode)
				assert.ErrorContains(t, err, `"fc`, mode)
				return nil
			})
		}
	}
}

// A loop that took these for the package's own would skip all further steps, and report success.
func TestCallersErrorNeverPassesForAHarmlessOne(t *testing.T) {
	for _, harmless := range []error{kfac.ErrNotFinite, kfac.ErrStopped} {
		for _, method := range []failing{{decompose: harmless}, {apply: harmless}, {}} {
			setup{specs: perceptron, method: method}.run(t, unsplit, func(ctx context.Context, s *session) error {
				passes := s.passes
				if method == (failing{}) {
					passes = func(context.Context) ([]kfac.Samples[float64], error) { return nil, harmless }
				}
				err := s.p.Step(ctx, rate, passes)
				assert.ErrorIs(t, err, engine.ErrAborted)
				assert.ErrorContains(t, err, harmless.Error())
				assert.NotErrorIs(t, err, harmless)
				return nil
			})
		}
	}
}

func TestResultThatIsNotFiniteIsRefused(t *testing.T) {
	setup{specs: perceptron, method: failing{}}.run(t, unsplit, func(ctx context.Context, s *session) error {
		err := s.trainUntil(ctx, 1)
		assert.ErrorIs(t, err, kfac.ErrNotFinite)
		assert.ErrorContains(t, err, "the preconditioned gradient")
		return nil
	})
}

func TestRanksMustAgreeOnPositionsAndDamping(t *testing.T) {
	for _, mode := range modes([2]int{2, 0}, [2]int{1, 1}) {
		mode.run(t, func(ctx context.Context, m *lbcomm.Manager) error {
			p, err := newOnAll(ctx, m, kfac.Config{DampingAt: func(int) (float64, float64) { return 1, float64(1 + m.World().Rank()) }})
			if err != nil {
				return err
			}
			_, err = firstError(ctx, p, goodPasses)
			assert.ErrorIs(t, err, engine.ErrMismatch)
			assert.ErrorContains(t, err, "dampings [1 2]")
			return p.Close(ctx)
		})
	}
	withPreconditioner(t, kfac.Config{}, func(ctx context.Context, t *testing.T, m *lbcomm.Manager, p *kfac.Preconditioner[float32]) {
		_, err := firstError(ctx, p, func(ctx context.Context) (samples, error) {
			s, err := goodPasses(ctx)
			n := 1 + m.Trainer().Rank()
			s[1] = kfac.Samples[float32]{Inputs: dense(n, 2), Errors: dense(n, 2), Positions: n}
			return s, err
		})
		assert.ErrorIs(t, err, engine.ErrMismatch)
		assert.ErrorContains(t, err, "Positions [1 2]")
	})
}

func TestBadSamplesAreInvalid(t *testing.T) {
	unsplit.run(t, func(ctx context.Context, m *lbcomm.Manager) error {
		spread, err := matrix.NewDist[float32](m.TrainerGrid(), 1, 2, matrix.Layout{Rows: matrix.MC, Cols: matrix.MR})
		if err != nil {
			return err
		}
		for want, bad := range map[string]kfac.Samples[float32]{
			"Positions is 2; want a divisor of the 3 rows": {Inputs: dense(3, 2), Errors: dense(3, 2), Positions: 2},
			"Positions is -1":                        {Inputs: dense(1, 2), Errors: dense(1, 2), Positions: -1},
			"for 1 samples with Positions 1":         {Inputs: dense(4, 2), Errors: dense(4, 2)},
			"as in the step's earlier micro-batches": {Inputs: dense(4, 2), Errors: dense(4, 2), Positions: 4},
			"are for a layer with Dist":              {DistInputs: spread, DistErrors: spread},
		} {
			p, err := newOnAll(ctx, m, kfac.Config{})
			if err != nil {
				return err
			}
			s, _ := goodPasses(ctx)
			assert.ErrorIs(t, p.Add(ctx, s), engine.ErrInvalid)
			err = p.Step(ctx, rate, func(ctx context.Context) (samples, error) { return samples{s[0], bad}, p.Add(ctx, s) })
			assert.ErrorIs(t, err, engine.ErrInvalid)
			assert.ErrorContains(t, err, want)
			assert.NoError(t, p.Close(ctx))
		}
		return nil
	})
}

func TestBadDistSamplesReachAll(t *testing.T) {
	for want, spoil := range map[string]func(s []kfac.Samples[float64]){
		"takes DistInputs and DistErrors":        func(s []kfac.Samples[float64]) { s[0].DistErrors = nil },
		"DistInputs is 39×6 and DistErrors 39×6": func(s []kfac.Samples[float64]) { s[0].DistErrors = s[0].DistInputs },
		"Positions is 2":                         func(s []kfac.Samples[float64]) { s[0].Positions = 2 },
		"13 samples in all":                      func(s []kfac.Samples[float64]) { s[1] = kfac.Samples[float64]{} },
	} {
		setup{specs: convolutional, dist: []int{0}}.run(t, mode{3, lbcomm.SubgridConfig{Primary: 2}}, func(ctx context.Context, s *session) (err error) {
			for step := 0; step < steps && err == nil; step++ {
				err = s.p.Step(ctx, rate, func(ctx context.Context) ([]kfac.Samples[float64], error) {
					samples, err := s.passes(ctx)
					if err == nil && s.m.World().Rank() == 1 {
						spoil(samples)
					}
					return samples, err
				})
			}
			assert.ErrorIs(t, err, engine.ErrInvalid)
			assert.ErrorContains(t, err, want)
			return nil
		})
	}
}

func TestSecondaryRanksMayStepUntilStopped(t *testing.T) {
	for _, last := range cases([]int{0, 4}, 6) {
		withPreconditioner(t, kfac.Config{ComputeInterval: 3}, func(ctx context.Context, t *testing.T, m *lbcomm.Manager, p *kfac.Preconditioner[float32]) {
			if m.GridType() != lbcomm.SecondaryGrid {
				for range last {
					assert.NoError(t, p.Step(ctx, rate, goodPasses))
				}
				return
			}
			step, err := firstError(ctx, p, goodPasses)
			assert.ErrorIs(t, err, kfac.ErrStopped)
			assert.Equal(t, (last+2)/3*3, step)
			assert.ErrorIs(t, p.Step(ctx, rate, goodPasses), kfac.ErrStopped)
		})
	}
}

func TestAcrossTrainersNeedsEqualTrainers(t *testing.T) {
	assert.NoError(t, lbcomm.RunLocal(testkit.Context(t), 4, engine.Config{}, func(ctx context.Context, m *lbcomm.Manager) error {
		if err := m.SplitTrainers(ctx, 2, 0); err != nil {
			return err
		}
		if err := m.SplitTrainerGrid(ctx, lbcomm.SubgridConfig{Primary: 1 + m.TrainerIndex()}); err != nil {
			return err
		}
		_, err := kfac.New(ctx, m, twoLayers(), kfac.Config{AcrossTrainers: true})
		assert.ErrorIs(t, err, engine.ErrMismatch)
		assert.ErrorContains(t, err, "a trainer split as")
		return nil
	}))
}

func TestAcrossTrainersOnOneTrainerOnly(t *testing.T) {
	t.Parallel()
	for _, usesWorld := range []bool{false, true} {
		gaveUp := make(chan struct{})
		assert.NoError(t, lbcomm.RunLocal(testkit.Context(t), 2, engine.Config{}, func(ctx context.Context, m *lbcomm.Manager) error {
			if err := m.SplitTrainers(ctx, 1, 0); err != nil {
				return err
			}
			if m.TrainerIndex() == 0 {
				p, err := kfac.New(ctx, m, twoLayers(), kfac.Config{})
				if usesWorld {
					assert.ErrorIs(t, m.World().Barrier(ctx), engine.ErrMismatch)
				}
				<-gaveUp
				if err != nil {
					return err
				}
				return p.Close(ctx)
			}
			defer close(gaveUp)
			if usesWorld {
				_, err := kfac.New(ctx, m, twoLayers(), kfac.Config{AcrossTrainers: true})
				assert.ErrorIs(t, err, engine.ErrMismatch)
				return nil
			}
			ctx, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
			defer cancel()
			_, err := kfac.New(ctx, m, twoLayers(), kfac.Config{AcrossTrainers: true})
			assert.ErrorIs(t, err, context.DeadlineExceeded)
			assert.ErrorContains(t, err, "all trainers must call New and set it")
			return nil
		}))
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
	t.Parallel()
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

func TestRecoveredPanicReachesAll(t *testing.T) {
	for _, mode := range modes([2]int{2, 0}, [2]int{2, 1}) {
		mode.run(t, func(ctx context.Context, m *lbcomm.Manager) error {
			p, err := newOnAll(ctx, m, kfac.Config{})
			if err != nil {
				return err
			}
			if m.World().Rank() == 0 {
				assert.Panics(t, func() { _ = p.Step(ctx, rate, func(context.Context) (samples, error) { panic("a bug") }) })
			}
			_, err = firstError(ctx, p, averagingPasses(m))
			assert.ErrorIs(t, err, engine.ErrAborted)
			assert.ErrorContains(t, err, "panicked")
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
			if errors.Is(err, kfac.ErrStopped) {
				err = nil
			}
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
	t.Parallel()
	var runs sync.WaitGroup // each is idle until a rank notices that its peer has closed
	defer runs.Wait()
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
					assert.ErrorIs(t, err, []error{kfac.ErrStopped, engine.ErrPeerLost}[quitter])
				}
				return p.Close(ctx)
			}
			runs.Go(func() { mode.run(t, rank) })
		}
	}
}

func TestNewRefusesOnAllRanks(t *testing.T) {
	type arguments struct {
		layers []kfac.Layer[float32]
		kfac.Config
	}
	refusals := []struct {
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
		{func(a *arguments) { a.KLClip = -1 }, engine.ErrInvalid, "KLClip is -1"},
		{func(a *arguments) { a.layers[0].Normalization = true }, engine.ErrInvalid, "a normalization layer has one row"},
		{func(a *arguments) {
			a.layers[0] = kfac.Layer[float32]{Weights: dense(1, 2), WeightGrad: dense(1, 2), Normalization: true, Method: kfac.Eigen[float32]()}
		}, engine.ErrInvalid, "a normalization layer takes none"},
		{func(a *arguments) { a.layers[0].Dist = &kfac.DistLayer[float32]{} }, engine.ErrInvalid, "both Dist and matrices"},
		{func(a *arguments) { a.layers[0] = kfac.Layer[float32]{Dist: &kfac.DistLayer[float32]{}} }, engine.ErrInvalid, "Weights is 0×0"},
		{func(a *arguments) { a.layers[1].Method = kfac.Eigen[float32]() }, engine.ErrMismatch, "eigen"},
		{func(a *arguments) { a.DampingAt = dampingAt }, engine.ErrMismatch, "DampingAt set: true"},
		{func(a *arguments) { a.AcrossTrainers = true }, engine.ErrMismatch, "AcrossTrainers:true"},
		{func(a *arguments) { a.layers = a.layers[:1] }, engine.ErrMismatch, "rank 2 passed float32 3×2+bias"},
		{func(a *arguments) { a.ComputeInterval = 7 }, engine.ErrMismatch, "ComputeInterval:7"},
	}
	mode{3, lbcomm.SubgridConfig{Primary: 1}}.run(t, func(ctx context.Context, m *lbcomm.Manager) error {
		for _, c := range refusals {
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

func TestBadDamping(t *testing.T) {
	cfg := kfac.Config{DampingAt: func(step int) (float64, float64) { return 1, float64(2 - step) }}
	withPreconditioner(t, cfg, func(ctx context.Context, t *testing.T, _ *lbcomm.Manager, p *kfac.Preconditioner[float32]) {
		_, err := firstError(ctx, p, goodPasses)
		assert.ErrorIs(t, err, engine.ErrInvalid)
		assert.ErrorContains(t, err, "DampingAt(2) is [1 0]")
	})
}

func TestBadRate(t *testing.T) {
	withPreconditioner(t, kfac.Config{}, func(ctx context.Context, t *testing.T, _ *lbcomm.Manager, p *kfac.Preconditioner[float32]) {
		assert.ErrorIs(t, p.Step(ctx, math.NaN(), goodPasses), engine.ErrInvalid)
	})
}
