package kfac_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/lbcomm"
	"github.com/lbcomm/lbcomm/matrix"
	"github.com/lbcomm/lbcomm/trainer/checkpoint"
	"github.com/lbcomm/lbcomm/trainer/kfac"
)

func (s *session) state() checkpoint.State {
	state := checkpoint.State{"kfac": s.p}
	for i, p := range s.net.parameters() {
		if s.trains {
			state[fmt.Sprint("parameter", i)] = matrix.FromGonum(p[0])
		}
	}
	return state
}

func (s *session) saveAt(ctx context.Context, step int, dir string) error {
	if err := s.trainUntil(ctx, step); err != nil {
		return err
	}
	return checkpoint.Save(ctx, s.m.World(), dir, s.state())
}

// finishFrom loads a checkpoint, and trains to the end.
func (s *session) finishFrom(ctx context.Context, dir string) error {
	if err := errors.Join(checkpoint.Load(ctx, s.m.World(), dir, s.state()), s.store(ctx, 0)); err != nil {
		return err
	}
	return s.trainUntil(ctx, steps)
}

func TestResumedRunEqualsAnUnbrokenOne(t *testing.T) {
	names := cases([]string{"ramps", "EKFAC"}, "some Dist layers", "AcrossTrainers")
	for i, name := range names {
		c := settings[name]
		for j, same := range someModes(i) {
			t.Run(name+"/"+same.String(), func(t *testing.T) {
				dir, at := t.TempDir(), []int{13, 12, 1, 14, 0}[(2*i+j)%5]
				serial, _ := c.serial.train(c.specs, same.split())
				unbroken := newNetwork(c.specs, 1)
				c.run(t, same, func(ctx context.Context, s *session) error {
					if err := errors.Join(s.saveAt(ctx, at, dir), s.trainUntil(ctx, steps)); err != nil {
						return err
					}
					s.assertNear(t, serial, 1e-9)
					for k, p := range s.net.parameters() {
						if s.m.World().Rank() == 0 {
							unbroken.parameters()[k][0].Copy(p[0])
						}
					}
					// Now with transfers under way, and another state to replace.
					err := s.finishFrom(ctx, dir)
					s.assertNear(t, unbroken, 0)
					return err
				})

				other := same
				other.ranks, other.Primary, other.Async = 2, 2, false
				if same.split() {
					other.ranks, other.Primary, other.TwoModels = 3, 1, !same.TwoModels
				}
				for layout, tolerance := range map[mode]float64{same: 0, other: 1e-9} {
					c.run(t, layout, func(ctx context.Context, s *session) error {
						err := s.finishFrom(ctx, dir)
						s.assertNear(t, unbroken, tolerance)
						return err
					})
				}
			})
		}
	}
}

// The ranks that train hold copies of the inverses, but each factor's average has one owner.
func TestRestoreFillsARankThatOwnsNoFactor(t *testing.T) {
	dir, c := t.TempDir(), settings["ramps"]
	want, _ := c.serial.train(c.specs, true)
	c.run(t, mode{3, lbcomm.SubgridConfig{Primary: 2}}, func(ctx context.Context, s *session) error {
		world := s.m.World()
		restoreWithout := func(lost int) error {
			old := s.state()
			if world.Rank() == lost {
				old = nil
			}
			return checkpoint.RestoreFrom(ctx, s.m, s.state(), old)
		}
		if err := errors.Join(s.saveAt(ctx, 6, dir), s.trainUntil(ctx, 9)); err != nil {
			return err
		}
		assert.ErrorIs(t, restoreWithout(2), checkpoint.ErrNoCopy)
		earlier := s.state()
		if world.Rank() == 1 { // it keeps a state that it must not go on with
			earlier = nil
		}
		err := errors.Join(checkpoint.Load(ctx, world, dir, earlier), restoreWithout(1), s.trainUntil(ctx, steps))
		s.assertNear(t, want, 1e-9)
		return err
	})
}

// The runs agree until the next compute step, where their lags differ.
func TestCheckpointMovesBetweenSplitAndUnsplit(t *testing.T) {
	c, split := setup{specs: convolutional, cfg: kfac.Config{ComputeInterval: 4}}, mode{2, lbcomm.SubgridConfig{Primary: 1}}
	for _, pair := range [][2]mode{{unsplit, split}, {split, unsplit}} {
		dir := t.TempDir()
		var want network
		c.run(t, pair[0], func(ctx context.Context, s *session) error {
			if s.trains {
				want = s.net
			}
			return errors.Join(s.saveAt(ctx, 6, dir), s.trainUntil(ctx, 8))
		})
		c.run(t, pair[1], func(ctx context.Context, s *session) error {
			err := errors.Join(checkpoint.Load(ctx, s.m.World(), dir, s.state()), s.trainUntil(ctx, 8))
			s.assertNear(t, want, 1e-9)
			return errors.Join(err, s.trainUntil(ctx, steps))
		})
	}
}

func TestCheckpointOfAnotherMethodChangesNothing(t *testing.T) {
	dir, c := t.TempDir(), settings["positions and normalization"]
	settings["Eigen and DampingAt"].run(t, unsplit, func(ctx context.Context, s *session) error { return s.saveAt(ctx, 3, dir) })
	want, _ := c.serial.train(c.specs, false)
	c.run(t, unsplit, func(ctx context.Context, s *session) error {
		err := s.trainUntil(ctx, 5)
		assert.ErrorIs(t, checkpoint.Load(ctx, s.m.World(), dir, s.state()), engine.ErrInvalid)
		err = errors.Join(err, s.trainUntil(ctx, steps))
		s.assertNear(t, want, 1e-9)
		return err
	})
}

func TestConstantDampingOutranksTheSavedOne(t *testing.T) {
	dir, c := t.TempDir(), setup{specs: perceptron}
	c.run(t, unsplit, func(ctx context.Context, s *session) error { return s.saveAt(ctx, 2, dir) })
	c.cfg.InputDamping.Start = 0.5
	c.run(t, unsplit, func(ctx context.Context, s *session) error {
		err := errors.Join(checkpoint.Load(ctx, s.m.World(), dir, s.state()), s.trainUntil(ctx, 3))
		input, _ := s.p.Damping()
		assert.Equal(t, 0.5, input)
		return err
	})
}

// The step has put its batch in the averages, and has not counted.
func TestWhatWasLoadedIsSavedAfterClose(t *testing.T) {
	c, first, second := setup{specs: perceptron}, t.TempDir(), t.TempDir()
	var unbroken network
	c.run(t, unsplit, func(ctx context.Context, s *session) error {
		unbroken = s.net
		return errors.Join(s.saveAt(ctx, 15, first), s.trainUntil(ctx, steps))
	})
	c.run(t, unsplit, func(ctx context.Context, s *session) error {
		return errors.Join(checkpoint.Load(ctx, s.m.World(), first, s.state()), s.p.Close(ctx), checkpoint.Save(ctx, s.m.World(), second, s.state()))
	})
	c.run(t, unsplit, func(ctx context.Context, s *session) error {
		err := s.finishFrom(ctx, second)
		s.assertNear(t, unbroken, 0)
		return err
	})
}

func TestFailedStepIsNotSaved(t *testing.T) {
	for _, cause := range []error{errors.New("no luck"), kfac.ErrNotPositiveDefinite} {
		dir := t.TempDir()
		setup{specs: perceptron, method: failing{decompose: cause}}.run(t, unsplit, func(ctx context.Context, s *session) error {
			if err := s.saveAt(ctx, 0, dir); err != nil {
				return err
			}
			assert.ErrorIs(t, s.trainUntil(ctx, 1), cause)
			assert.NoError(t, s.p.Close(ctx))
			assert.ErrorContains(t, checkpoint.Save(ctx, s.m.World(), dir, s.state()), cause.Error())
			return nil
		})
	}
}

func TestFloat32ResumesWithItsFloat64Layers(t *testing.T) {
	random := rand.New(rand.NewPCG(14, 0))
	mild, harsh := newBatch(random, 3, 9, 2, 0.1, 1, 0.1), newBatch(random, 3, 9, 2, 5000, 0.01, 1)
	harshEigen := harsh
	harshEigen.eigen = true
	for _, mode := range someModes(0) {
		dir := t.TempDir()
		mode.run(t, func(ctx context.Context, m *lbcomm.Manager) error {
			var results [2][][]float64
			for run := range results {
				layers, passes := layersOf[float32](mild, harsh, harshEigen)
				p, err := kfac.New(ctx, m, layers, kfac.Config{MaxStep: -1, ComputeInterval: 2, InputDamping: kfac.Damping{Start: 1, Target: 0.1}})
				if err != nil {
					return err
				}
				state := checkpoint.State{"kfac": p}
				if run == 1 {
					err = checkpoint.Load(ctx, m.World(), dir, state)
				}
				for p.Steps() < 7 && err == nil {
					if run == 0 && p.Steps() == 3 {
						err = checkpoint.Save(ctx, m.World(), dir, state)
					}
					err = errors.Join(err, p.Step(ctx, rate, passes))
					for _, l := range layers {
						grad, _ := l.WeightGrad.Raw()
						results[run] = append(results[run], as[float64](grad))
					}
				}
				if err := errors.Join(err, p.Close(ctx)); err != nil {
					return err
				}
			}
			if m.GridType() != lbcomm.SecondaryGrid {
				assert.Equal(t, results[0][3*3:], results[1], mode)
			}
			return nil
		})
	}
}
