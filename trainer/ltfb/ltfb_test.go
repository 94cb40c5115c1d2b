package ltfb

import (
	"context"
	"errors"
	"fmt"
	"math"
	"runtime"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
	"github.com/lbcomm/lbcomm/lbcomm"
	"github.com/lbcomm/lbcomm/matrix"
)

func TestMain(m *testing.M) { testkit.Main(m) }

func run(t *testing.T, trainers, procs int, rank func(context.Context, *lbcomm.Manager) error) {
	t.Helper()
	var split sync.WaitGroup
	split.Add(trainers * procs)
	require.NoError(t, lbcomm.RunLocal(testkit.Context(t), trainers*procs, engine.Config{}, func(ctx context.Context, m *lbcomm.Manager) error {
		err := m.SplitTrainers(ctx, procs, 0)
		split.Done()
		if err != nil {
			return err
		}
		split.Wait() // lest a rank that leaves at once fail a slower one's split
		return rank(ctx, m)
	}))
}

// A model is worth its origin, the index of the trainer that made it. Each rank
// holds a part of its own size, too large to be sent eagerly.
type model struct {
	origin, part *matrix.Dense[float64]
	trained      []int
	matches      []Match
}

func newModel(m *lbcomm.Manager) *model {
	mark := float64(m.World().Rank())
	cols := 200 + m.RankInTrainer()
	frame := matrix.NewDense(200, cols+1, slices.Repeat([]float64{mark}, 200*(cols+1)))
	return &model{origin: matrix.NewDense(1, 1, []float64{float64(m.TrainerIndex())}), part: frame.Slice(0, 200, 0, cols)}
}

func (p *model) config(rounds int) Config[float64] {
	return Config[float64]{
		Rounds: rounds, Seed: 7, State: []*matrix.Dense[float64]{p.origin, p.part},
		Train: func(ctx context.Context, m *lbcomm.Manager, round int) error {
			p.trained = append(p.trained, round)
			return m.Trainer().Barrier(ctx)
		},
		Score: func(_ context.Context, m *lbcomm.Manager) (float64, error) {
			if m.RankInTrainer() > 0 {
				return -p.origin.At(0, 0), nil // which must not count
			}
			return p.origin.At(0, 0), nil
		},
		OnMatch: func(_ context.Context, _ *lbcomm.Manager, match Match) error {
			p.matches = append(p.matches, match)
			return nil
		},
	}
}

// assertWhole checks that all of this rank's state comes from one model.
func (p *model) assertWhole(t *testing.T, m *lbcomm.Manager) {
	want := p.origin.At(0, 0)*float64(m.ProcsPerTrainer()) + float64(m.RankInTrainer())
	assert.Equal(t, []float64{want, want}, []float64{p.part.At(0, 0), p.part.At(199, 199)})
}

func TestOnlyAStrictWinCounts(t *testing.T) {
	nan := math.NaN()
	assert.True(t, beats(2, 1) && beats(math.Inf(-1), nan))
	assert.False(t, beats(1, 1) || beats(1, 2) || beats(nan, 1) || beats(nan, nan))
}

func TestMatchesFollowASerialTournament(t *testing.T) {
	t.Parallel()
	const rounds = 4
	for _, c := range []struct{ trainers, procs int }{{4, 2}, {3, 2}, {5, 1}, {2, 3}, {1, 2}} {
		worth, want := make([]float64, c.trainers), make([][]Match, c.trainers)
		for i := range worth {
			worth[i] = float64(i)
		}
		for round := range rounds {
			before := slices.Clone(worth)
			for i, j := range Pairwise().sources(7, round, make([]standing, c.trainers)) {
				if j == nobody {
					j = i
				}
				want[i] = append(want[i], Match{round, j, before[i], before[j], before[j] > before[i]})
				worth[i] = max(before[i], before[j])
			}
		}
		run(t, c.trainers, c.procs, func(ctx context.Context, m *lbcomm.Manager) error {
			p := newModel(m)
			if c.procs == 3 { // sides may differ between trainers
				assert.NoError(t, m.SplitTrainerGrid(ctx, lbcomm.SubgridConfig{Primary: 1 + m.TrainerIndex(), TwoModels: true}))
			}
			left, err := Run(ctx, m, p.config(rounds))
			assert.Same(t, m, left)
			assert.Zero(t, m.Stats().Ops["allgather"], "set-up is not counted")
			assert.Equal(t, []int{0, 1, 2, 3, 4}, p.trained)
			assert.Equal(t, want[m.TrainerIndex()], p.matches, "%+v", c)
			assert.Equal(t, worth[m.TrainerIndex()], p.origin.At(0, 0))
			p.assertWhole(t, m)
			return errors.Join(err, m.World().Barrier(ctx))
		})
	}
}

var strategies = []Strategy{Pairwise(), Truncation(2), RegularizedEvolution(2)}

// callsPerRound counts Train, each Score and OnMatch.
func callsPerRound(s Strategy) int {
	if s == Pairwise() {
		return 4
	}
	return 3
}

// calls returns the numbers of the calls in some rounds and the last Train, or a sample of them.
func calls(s Strategy, rounds int) []int {
	last := rounds * callsPerRound(s)
	var further []int
	for call := range last {
		if call != 2 {
			further = append(further, call)
		}
	}
	return testkit.Cases([]int{2, last}, further...)
}

// A rank of trainer 1 fails in each call that it gets in turn, the last Train too.
func TestOthersCarryOnWhenATrainerFails(t *testing.T) {
	for _, s := range testkit.Cases(strategies[:1], strategies[1:]...) {
		t.Run(s.String(), func(t *testing.T) { testTrainerFails(t, s) })
	}
}

func testTrainerFails(t *testing.T, s Strategy) {
	const rounds = 2
	boom := errors.New("boom")
	for _, failAt := range calls(s, rounds) {
		t.Run(fmt.Sprint("call ", failAt), func(t *testing.T) {
			t.Parallel()
			run(t, 4, 2, func(ctx context.Context, m *lbcomm.Manager) error {
				p, me := newModel(m), m.World().Rank()
				victim := 2 + failAt%2
				cfg := p.config(rounds)
				cfg.Strategy = s
				if me == victim {
					cfg = failing(cfg, failAt, func() error { return boom })
				}
				left, err := Run(ctx, m, cfg)
				p.assertWhole(t, m)
				switch {
				case me == victim:
					assert.ErrorIs(t, err, boom)
				case me/2 == 1:
					assert.ErrorIs(t, err, engine.ErrPeerLost)
				case assert.NoError(t, err):
					assert.Equal(t, 3, left.NumTrainers())
					assert.Equal(t, []int{0, 1, 2}, p.trained)
					origins, err := lbcomm.AllGather(ctx, left.Trainer(), p.origin.At(0, 0))
					assert.Equal(t, origins[0], origins[1])
					return errors.Join(err, left.World().Barrier(ctx), left.Close())
				}
				assert.Nil(t, left)
				return nil
			})
		})
	}
}

// failing returns cfg with functions that fail at the given call among them.
func failing(cfg Config[float64], at int, fail func() error) Config[float64] {
	next := func() error {
		if at--; at < 0 {
			return fail()
		}
		return nil
	}
	bad := cfg
	bad.Train = func(ctx context.Context, m *lbcomm.Manager, round int) error {
		if err := next(); err != nil {
			return err
		}
		return cfg.Train(ctx, m, round)
	}
	bad.Score = func(ctx context.Context, m *lbcomm.Manager) (float64, error) {
		score, err := cfg.Score(ctx, m)
		return score, errors.Join(err, next())
	}
	bad.OnMatch = func(ctx context.Context, m *lbcomm.Manager, match Match) error {
		return errors.Join(cfg.OnMatch(ctx, m, match), next())
	}
	return bad
}

// Trainer 0 leaves at once, so the caller of Run no longer has the Manager in force
// when trainer 1 stops in each of its later calls in turn.
func TestOthersCarryOnWhenAFunctionDoesNotReturn(t *testing.T) {
	const rounds = 2
	for name, stop := range map[string]func() error{
		"panic":  func() error { panic("boom") },
		"Goexit": func() error { runtime.Goexit(); return nil },
	} {
		for _, stopAt := range calls(Pairwise(), rounds) {
			t.Run(fmt.Sprint(name, " in call ", stopAt), func(t *testing.T) {
				t.Parallel()
				var ranks sync.WaitGroup // RunLocal would close what a rank leaves open
				ranks.Add(5)
				run(t, 5, 1, func(ctx context.Context, m *lbcomm.Manager) error {
					defer ranks.Wait()
					defer ranks.Done()
					p := newModel(m)
					switch cfg := p.config(rounds); m.TrainerIndex() {
					case 0:
						_, err := Run(ctx, m, failing(cfg, 0, func() error { return assert.AnError }))
						assert.ErrorIs(t, err, assert.AnError)
					case 1:
						kept := 1.0
						cfg.OnMatch = func(context.Context, *lbcomm.Manager, Match) error { kept = p.origin.At(0, 0); return nil }
						var caller sync.WaitGroup
						caller.Go(func() {
							defer func() { assert.Equal(t, name == "panic", recover() == "boom") }()
							_, err := Run(ctx, m, failing(cfg, stopAt, stop))
							t.Errorf("Run returned %v", err)
						})
						caller.Wait()
						assert.Equal(t, kept, p.origin.At(0, 0), "State must not stay the partner's")
						p.assertWhole(t, m)
						return m.Close()
					default:
						left, err := Run(ctx, m, cfg)
						if assert.NoError(t, err) {
							assert.Equal(t, 3, left.NumTrainers())
						}
						return left.Close()
					}
					return nil
				})
			})
		}
	}
}

func TestStepIsRepeatedWhenARankLeavesDuringIt(t *testing.T) {
	run(t, 3, 1, func(ctx context.Context, m *lbcomm.Manager) error {
		f := membership{m}
		var sizes []int
		err := f.retryOnLoss(ctx, func(c *engine.Comm) error {
			sizes = append(sizes, c.Size())
			switch m.World().Rank() {
			case 0:
				return m.Close()
			case 1: // only this rank sees the loss
				if c.Size() == 3 {
					_, err := engine.Recv(ctx, c, []int{0}, 0, 0)
					return err
				}
			}
			return nil
		})
		if m.World().Rank() == 0 {
			assert.ErrorIs(t, err, engine.ErrClosed)
			return nil
		}
		assert.Equal(t, []int{3, 2}, sizes)
		return errors.Join(err, f.m.Close())
	})
}

func TestBadConfigIsRefusedOnAllRanks(t *testing.T) {
	run(t, 2, 2, func(ctx context.Context, m *lbcomm.Manager) error {
		for _, c := range []struct {
			spoil    func(*Config[float64])
			sentinel error
			text     string
		}{
			{func(c *Config[float64]) { c.Rounds = -1 }, engine.ErrInvalid, "Rounds is -1"},
			{func(c *Config[float64]) { c.Score = nil }, engine.ErrInvalid, "Score is nil"},
			{func(c *Config[float64]) { c.State[1] = nil }, engine.ErrInvalid, "State[1] is nil"},
			{func(c *Config[float64]) { c.Seed++ }, engine.ErrMismatch, "seed 8"},
			{func(c *Config[float64]) { c.Strategy = Truncation(0) }, engine.ErrInvalid, "Truncation(0)"},
			{func(c *Config[float64]) { c.Strategy = RegularizedEvolution(-1) }, engine.ErrInvalid, "at least 1"},
			{func(c *Config[float64]) { c.Strategy = Truncation(1) }, engine.ErrMismatch, "the strategy Truncation(1)"},
			{func(c *Config[float64]) { c.Resume.Round = -1 }, engine.ErrInvalid, "Round is -1"},
			{func(c *Config[float64]) { c.Resume.Round = 2 }, engine.ErrInvalid, "Round is 2"},
			{func(c *Config[float64]) { c.Resume.Round = 1 }, engine.ErrMismatch, "at round 1"},
			{func(c *Config[float64]) { c.Resume.Ages = []int{0} }, engine.ErrInvalid, "each of 2 trainers"},
			{func(c *Config[float64]) { c.Resume.Ages = []int{0, -1} }, engine.ErrInvalid, "negative"},
			{func(c *Config[float64]) { c.Resume.Ages = []int{0, 1} }, engine.ErrMismatch, "ages [0 1]"},
			{func(c *Config[float64]) { c.Strategy, c.Resume.Round = RegularizedEvolution(1), 1 }, engine.ErrInvalid, "has 0 ages"},
			{func(c *Config[float64]) {
				c.Save = func(context.Context, *lbcomm.Manager, *engine.Comm, Progress) error { return nil }
			}, engine.ErrMismatch, "a Save function"},
			{func(c *Config[float64]) { c.State = c.State[:1] }, engine.ErrMismatch, "1 matrices of float64, rank 1 passed 2"},
			{func(c *Config[float64]) { c.State[1] = c.State[0] }, engine.ErrInvalid, "State[0] is listed again"},
			{func(c *Config[float64]) { c.State[1] = c.State[0].Slice(0, 1, 0, 1) }, engine.ErrInvalid, "share memory"},
		} {
			cfg := newModel(m).config(1)
			if m.World().Rank() == 3 {
				c.spoil(&cfg)
			}
			_, err := Run(ctx, m, cfg)
			assert.ErrorIs(t, err, c.sentinel)
			assert.ErrorContains(t, err, "rank 3")
			assert.ErrorContains(t, err, c.text)
		}
		return m.World().Barrier(ctx)
	})
	_, err := Run(testkit.Context(t), nil, Config[float32]{})
	assert.ErrorIs(t, err, engine.ErrInvalid)
}
