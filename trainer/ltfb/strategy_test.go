package ltfb

import (
	"context"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/internal/testing/testkit"
	"github.com/lbcomm/lbcomm/lbcomm"
)

func scored(scores ...float64) []standing {
	standings := make([]standing, len(scores))
	for i, score := range scores {
		standings[i].Score = score
	}
	return standings
}

func TestPairs(t *testing.T) {
	pairs := func(seed uint64, round, trainers int) []int {
		return Pairwise().sources(seed, round, make([]standing, trainers))
	}
	for trainers := 1; trainers < 10; trainers++ {
		met := map[int]bool{}
		for round := range 100 {
			partner := pairs(3, round, trainers)
			// A seed must go on giving the pairs that it has always given.
			order := rand.New(rand.NewPCG(3, uint64(round))).Perm(trainers)
			order = append(order, nobody)
			for i, trainer := range order[:trainers] {
				require.Equal(t, order[i^1], partner[trainer])
			}
			met[partner[0]] = true
		}
		assert.Len(t, met, trainers-1+trainers%2, "trainer 0 meets everyone")
	}
	assert.NotEqual(t, pairs(1, 0, 20), pairs(2, 0, 20))
}

func TestSources(t *testing.T) {
	const no = nobody
	nan, inf := math.NaN(), math.Inf(1)
	for _, c := range []struct {
		strategy  Strategy
		standings []standing
		want      []int
	}{
		{Truncation(2), scored(0.1, 0.5, 0.3, 0.4, 0.2), []int{1, no, 1, no, 3}},
		{Truncation(1), scored(1, 2, 3), []int{2, 2, no}},
		{Truncation(3), scored(1, 2, 3), []int{no, no, no}},
		{Truncation(math.MaxInt), scored(1), []int{no}},
		{Truncation(1), scored(1, 2, 2), []int{1, no, no}},
		{Truncation(2), scored(1, 1, 1, 2), []int{no, 3, no, no}},
		{Truncation(2), scored(nan, nan, -inf, nan), []int{2, 2, no, 2}},
		{Truncation(1), scored(nan, nan), []int{no, no}},
		{RegularizedEvolution(3), []standing{{0.1, 0}, {0.3, 1}, {0.2, 2}}, []int{no, no, 1}},
		{RegularizedEvolution(9), []standing{{1, 0}, {2, 5}, {3, 5}}, []int{no, 2, no}},
		{RegularizedEvolution(2), []standing{{1, 0}, {2, 1}}, []int{no, 1}},
		{RegularizedEvolution(3), scored(nan, -inf, nan), []int{1, no, no}},
		{RegularizedEvolution(2), scored(nan, nan), []int{no, no}},
	} {
		for round := range 10 {
			require.Equal(t, c.want, c.strategy.sources(1, round, c.standings), "%v of %v", c.strategy, c.standings)
		}
	}
}

// Of the 6 samples of two among four, trainer i is the best of i. Among equals, none is favoured.
func TestEvolutionSamplesEvenly(t *testing.T) {
	const rounds = 1200
	var wins, ties [4]float64
	for round := range rounds {
		wins[RegularizedEvolution(2).sources(1, round, scored(0, 1, 2, 3))[0]] += 1.0 / rounds
		ties[RegularizedEvolution(2).sources(1, round, scored(1, 1, 1, 1))[0]] += 1.0 / rounds
	}
	assert.Zero(t, wins[0])
	assert.InDeltaSlice(t, []float64{0, 1.0 / 6, 2.0 / 6, 3.0 / 6}, wins[:], 0.05)
	assert.InDeltaSlice(t, []float64{0.25, 0.25, 0.25, 0.25}, ties[:], 0.05)
}

func TestSelectionFollowsASerialOne(t *testing.T) {
	t.Parallel()
	const rounds = 4
	for _, c := range []struct {
		strategy        Strategy
		trainers, procs int
	}{
		{Truncation(1), 3, 2}, {Truncation(2), 7, 1}, {Truncation(1), 1, 1},
		{RegularizedEvolution(2), 3, 2}, {RegularizedEvolution(1), 7, 1}, {RegularizedEvolution(2), 1, 1},
	} {
		standings, want := make([]standing, c.trainers), make([][]Match, c.trainers)
		for i := range standings {
			standings[i].Score = float64(i)
		}
		for round := range rounds {
			standings[round%c.trainers].Age = round + 1 // LBANN's choice of the oldest
			before := slices.Clone(standings)
			for i, j := range c.strategy.sources(7, round, before) {
				adopted := j != nobody
				if !adopted {
					j = i
				}
				want[i] = append(want[i], Match{round, j, before[i].Score, before[j].Score, adopted})
				standings[i].Score = before[j].Score
			}
		}
		run(t, c.trainers, c.procs, func(ctx context.Context, m *lbcomm.Manager) error {
			p := newModel(m)
			cfg := p.config(rounds)
			cfg.Strategy = c.strategy
			_, err := Run(ctx, m, cfg)
			assert.Equal(t, want[m.TrainerIndex()], p.matches, "%+v", c)
			assert.Equal(t, standings[m.TrainerIndex()].Score, p.origin.At(0, 0))
			p.assertWhole(t, m)
			return err
		})
	}
}

// The best trainer leaves as soon as its match is under way, while its model may be in flight.
// Whether or not that arrived, the others must hold whole the model that their Match names.
func TestInterruptedExchangeLeavesNoTrace(t *testing.T) {
	for _, s := range []Strategy{Truncation(1), RegularizedEvolution(4)} {
		for _, yields := range testkit.Cases([]int{100}, 0, 10, 1000, 10000) {
			run(t, 4, 1, func(ctx context.Context, m *lbcomm.Manager) error {
				p := newModel(m)
				cfg := p.config(1)
				cfg.Strategy = s
				if m.TrainerIndex() == 3 {
					var killer sync.WaitGroup
					defer killer.Wait()
					ctx, cancel := context.WithCancel(ctx)
					defer cancel()
					cfg.Score = func(context.Context, *lbcomm.Manager) (float64, error) {
						killer.Go(func() {
							for range yields {
								runtime.Gosched()
							}
							cancel()
						})
						return 3, nil
					}
					cfg.OnMatch = func(context.Context, *lbcomm.Manager, Match) error { return assert.AnError }
					_, err := Run(ctx, m, cfg)
					assert.Error(t, err)
					return nil
				}
				left, err := Run(ctx, m, cfg)
				if err != nil {
					return err
				}
				assert.Equal(t, p.matches[0].PartnerScore, p.origin.At(0, 0))
				p.assertWhole(t, m)
				return left.Close()
			})
		}
	}
}
