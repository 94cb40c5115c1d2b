package ltfb

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"path/filepath"
	"runtime"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
	"github.com/lbcomm/lbcomm/lbcomm"
	"github.com/lbcomm/lbcomm/matrix"
	"github.com/lbcomm/lbcomm/trainer/checkpoint"
)

// A walk is a model whose every step depends on all that it has been through.
type walk struct {
	x       *matrix.Dense[float64]
	matches []string // as text, in which NaN equals NaN
	saved   []Progress
}

func (w *walk) entries(m *lbcomm.Manager, progress *Progress) checkpoint.State {
	return checkpoint.State{"progress": progress, fmt.Sprint("rank", m.World().Rank()): w.x}
}

// config returns a tournament that writes a checkpoint to dir before the round saveAt.
func (w *walk) config(s Strategy, dir string, saveAt int) Config[float64] {
	return Config[float64]{
		Rounds: 6, Seed: 3, Strategy: s, State: []*matrix.Dense[float64]{w.x},
		Train: func(_ context.Context, m *lbcomm.Manager, round int) error {
			noise := rand.New(rand.NewPCG(uint64(m.World().Rank()), uint64(round)))
			w.x.Set(0, 0, w.x.At(0, 0)/2+noise.Float64())
			return nil
		},
		Score: func(context.Context, *lbcomm.Manager) (float64, error) {
			return math.Log(w.x.At(0, 0) - 0.5), nil // at times NaN
		},
		OnMatch: func(_ context.Context, _ *lbcomm.Manager, match Match) error {
			w.matches = append(w.matches, fmt.Sprint(match))
			if match.Adopted {
				w.x.Set(0, 0, 0.9*w.x.At(0, 0))
			}
			return nil
		},
		Save: func(ctx context.Context, m *lbcomm.Manager, all *engine.Comm, progress Progress) error {
			w.saved = append(w.saved, progress)
			if progress.Round != saveAt {
				return nil
			}
			return checkpoint.Save(ctx, all, dir, w.entries(m, &progress))
		},
	}
}

func newWalk() *walk { return &walk{x: matrix.NewDense(1, 1, []float64{0})} }

func TestResumedTournamentEqualsAnUnbrokenOne(t *testing.T) {
	type resumption struct{ saveAt, procs, lost int }
	for _, s := range strategies {
		for _, c := range testkit.Cases([]resumption{{4, 1, 1}}, resumption{2, 2, 0}, resumption{6, 1, 0}) {
			t.Run(fmt.Sprintf("%v %+v", s, c), func(t *testing.T) {
				t.Parallel()
				const trainers = 4
				dir := filepath.Join(t.TempDir(), "checkpoint")
				unbroken := make([]*walk, (trainers-c.lost)*c.procs)
				run(t, trainers, c.procs, func(ctx context.Context, m *lbcomm.Manager) error {
					w := newWalk()
					cfg := w.config(s, dir, c.saveAt)
					if c.lost > 0 && m.TrainerIndex() == 1 {
						_, err := Run(ctx, m, failing(cfg, 2*callsPerRound(s), func() error { return assert.AnError }))
						assert.ErrorIs(t, err, assert.AnError)
						return nil
					}
					left, err := Run(ctx, m, cfg)
					if err != nil {
						return err
					}
					unbroken[left.World().Rank()] = w
					return left.Close()
				})
				run(t, trainers-c.lost, c.procs, func(ctx context.Context, m *lbcomm.Manager) error {
					w, want := newWalk(), unbroken[m.World().Rank()]
					cfg := w.config(s, dir, 0)
					if err := checkpoint.Load(ctx, m.World(), dir, w.entries(m, &cfg.Resume)); err != nil {
						return err
					}
					w.matches, w.saved = append(w.matches, want.matches[:c.saveAt]...), append(w.saved, want.saved[:c.saveAt]...)
					_, err := Run(ctx, m, cfg)
					assert.Equal(t, want, w)
					return err
				})
			})
		}
	}
}

// Trainer 1 leaves before the Configs are compared, or in the first Save, where the others wait for it.
func TestAgesFollowTheirTrainers(t *testing.T) {
	t.Parallel()
	for _, inSave := range []bool{false, true} {
		run(t, 4, 1, func(ctx context.Context, m *lbcomm.Manager) error {
			var saved []Progress
			cfg := newModel(m).config(9)
			cfg.Strategy, cfg.Resume = RegularizedEvolution(2), Progress{7, []int{1, 0, 5, 3}}
			cfg.Save = func(ctx context.Context, _ *lbcomm.Manager, all *engine.Comm, progress Progress) error {
				if m.TrainerIndex() == 1 {
					runtime.Goexit()
				}
				err := all.Barrier(ctx)
				if err == nil {
					saved = append(saved, progress)
				}
				return err
			}
			if m.TrainerIndex() == 1 {
				var caller sync.WaitGroup
				if inSave {
					caller.Go(func() { _, _ = Run(ctx, m, cfg) })
				}
				caller.Wait()
				return m.Close()
			}
			left, err := Run(ctx, m, cfg)
			if err != nil {
				return err
			}
			assert.Equal(t, []Progress{{8, []int{2, 0, 4}}, {9, []int{3, 1, 0}}}, saved)
			return left.Close()
		})
	}
}

func TestErrorOfSaveReachesAllRanks(t *testing.T) {
	run(t, 3, 2, func(ctx context.Context, m *lbcomm.Manager) error {
		p := newModel(m)
		cfg := p.config(2)
		cfg.Save = func(_ context.Context, m *lbcomm.Manager, _ *engine.Comm, _ Progress) error {
			if m.World().Rank() == 3 {
				return assert.AnError
			}
			return nil
		}
		_, err := Run(ctx, m, cfg)
		assert.ErrorContains(t, err, assert.AnError.Error())
		assert.Equal(t, []int{0}, p.trained)
		return nil
	})
}
