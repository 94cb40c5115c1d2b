package kfac_test

import (
	"context"
	"errors"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/engine/cuda"
	"github.com/lbcomm/lbcomm/internal/testing/fakegpu"
	"github.com/lbcomm/lbcomm/internal/testing/gputest"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
	"github.com/lbcomm/lbcomm/lbcomm"
	"github.com/lbcomm/lbcomm/matrix"
	"github.com/lbcomm/lbcomm/trainer/checkpoint"
	"github.com/lbcomm/lbcomm/trainer/kfac"
)

// placement says which sides of a trainer have their matrices on a device.
type placement struct{ training, secondary bool }

var (
	allOnDevices    = placement{true, true}
	secondaryOnHost = placement{true, false}
	primaryOnHost   = placement{false, true}
)

// with calls f with this rank's stream, which is nil on the host.
func (p placement) with(m *lbcomm.Manager, f func(matrix.Stream) error) error {
	if secondary := m.GridType() == lbcomm.SecondaryGrid; secondary && !p.secondary || !secondary && !p.training {
		return f(nil)
	}
	d, err := gputest.Open(0)
	if err != nil {
		return err
	}
	s, err := d.NewStream()
	if err == nil {
		err = f(s)
	}
	return errors.Join(err, d.Close())
}

// placed returns m itself on the host, and on a device a copy with padded rows.
func placed[T float32 | float64](s matrix.Stream, m *matrix.Dense[T]) *matrix.Dense[T] {
	if s == nil || m == nil {
		return m
	}
	rows, cols := m.Dims()
	padded, err := matrix.NewDenseOn[T](s, rows, cols+cols%2)
	if err != nil {
		panic(err)
	}
	view := padded.Slice(0, rows, 0, cols)
	if err := matrix.Copy(context.Background(), view, m); err != nil {
		panic(err)
	}
	return view
}

// onDevices runs a test on the fake GPU and on the real one, where it tries all cases.
func onDevices(t *testing.T, test func(t *testing.T, onCard bool)) {
	t.Run("fake", func(t *testing.T) {
		gputest.UseFake(t)
		test(t, false)
	})
	t.Run("GPU", func(t *testing.T) {
		gputest.NeedGPU(t)
		d, err := cuda.Open(0) // held open, so that each job does not make a context of its own
		if assert.NoError(t, err) {
			test(t, true)
			assert.NoError(t, d.Close())
		}
	})
}

func TestDevicesMatchTheSerialMethod(t *testing.T) {
	onDevices(t, func(t *testing.T, onCard bool) {
		names := slices.Sorted(maps.Keys(settings))
		if !onCard {
			names = cases([]string{"micro-batches and KLClip", "EKFAC", "some Dist layers"}, "ramps", "Eigen and DampingAt", "AcrossTrainers")
		}
		for turn, name := range names {
			layouts := someModes(turn)
			if !onCard {
				layouts = cases(layouts[len(layouts)-1:], layouts[0])
			}
			for i, mode := range layouts {
				c := settings[name]
				want, factors := c.serial.train(c.specs, mode.split())
				c.placement = []placement{secondaryOnHost, allOnDevices, allOnDevices, primaryOnHost}[(turn+i)%4]
				c.training = c.training || !mode.split()
				t.Run(name+"/"+mode.String(), func(t *testing.T) {
					c.run(t, mode, func(ctx context.Context, s *session) error {
						if err := s.trainUntil(ctx, steps); err != nil {
							return err
						}
						s.assertNear(t, want, 1e-9)
						return s.assertFactors(ctx, t, factors)
					})
				})
			}
		}
	})
}

func TestCheckpointMovesBetweenDevicesAndTheHost(t *testing.T) {
	onDevices(t, func(t *testing.T, _ bool) {
		c, dir, layout := settings["Eigen and DampingAt"], t.TempDir(), mode{2, lbcomm.SubgridConfig{Primary: 1, Async: true}}
		c.placement = allOnDevices
		var unbroken network
		c.run(t, layout, func(ctx context.Context, s *session) error {
			if s.trains {
				unbroken = s.net
			}
			return errors.Join(s.saveAt(ctx, 15, dir), s.trainUntil(ctx, steps))
		})
		for where, tolerance := range map[placement]float64{allOnDevices: 0, {}: 1e-9} {
			c.placement = where
			c.run(t, layout, func(ctx context.Context, s *session) error {
				err := s.finishFrom(ctx, dir)
				s.assertNear(t, unbroken, tolerance)
				return err
			})
		}
	})
}

// Some of these layers need float64, which takes other paths and another transfer.
func TestFloat32OnDevicesStaysNearFloat64(t *testing.T) {
	onDevices(t, func(t *testing.T, onCard bool) {
		random, width := rand.New(rand.NewPCG(19, 0)), 9
		if onCard {
			width = 300
		}
		batches := []batch{newBatch(random, 40, width, 5, 0.1, 1, 0.1), newBatch(random, 40, width, width, 5000, 0.01, 1), newBatch(random, 40, width, 3, 1, 1, 1)}
		batches[2].eigen = true
		var want [][]float64
		unsplit.run(t, func(ctx context.Context, m *lbcomm.Manager) (err error) {
			want, _, err = preconditioned[float64](ctx, m, nil, kfac.Config{}, batches...)
			return err
		})
		for _, where := range []placement{allOnDevices, secondaryOnHost, primaryOnHost} {
			mode{2, lbcomm.SubgridConfig{Primary: 1, Async: true}}.run(t, func(ctx context.Context, m *lbcomm.Manager) error {
				return where.with(m, func(s matrix.Stream) error {
					got, _, err := preconditioned[float32](ctx, m, s, kfac.Config{}, batches...)
					for i := 0; i < len(got) && m.GridType() == lbcomm.PrimaryGrid; i++ {
						assert.Less(t, relativeError(got[i], want[i]), 0.01, "layer %d, %+v", i, where)
					}
					return err
				})
			})
		}
	})
}

func TestBadBatchOnDevicesLeavesNoTrace(t *testing.T) {
	onDevices(t, func(t *testing.T, _ bool) {
		c := settings["defaults"]
		c.placement = allOnDevices
		want, _ := c.serial.train(c.specs, true)
		c.run(t, mode{2, lbcomm.SubgridConfig{Primary: 1, Async: true}}, func(ctx context.Context, s *session) error {
			err := s.trainUntil(ctx, 3)
			s.spoil = func(n network) { n[1].e.Set(0, 0, math.NaN()) }
			assert.ErrorIs(t, s.trainUntil(ctx, 4), kfac.ErrNotFinite)
			s.spoil = nil
			err = errors.Join(err, s.trainUntil(ctx, steps))
			s.assertNear(t, want, 1e-9)
			return err
		})
	})
}

func TestFailedStepLeavesTheStreamUsable(t *testing.T) {
	gputest.UseFake(t)
	mode{2, lbcomm.SubgridConfig{Primary: 2}}.run(t, func(ctx context.Context, m *lbcomm.Manager) error {
		return allOnDevices.with(m, func(s matrix.Stream) error {
			layers := placeLayers(s, twoLayers())
			good, _ := goodPasses(ctx)
			good = placeSamples(s, good)
			p, err := kfac.New(ctx, m, layers, kfac.Config{})
			if err != nil {
				return err
			}
			err = p.Step(ctx, rate, func(ctx context.Context) (samples, error) {
				if m.World().Rank() == 0 {
					return nil, errors.Join(m.World().Barrier(ctx), errors.New("no luck"))
				}
				return good, errors.Join(matrix.AllReduce(ctx, m.Trainer(), layers[1].WeightGrad, engine.Sum), m.World().Barrier(context.WithoutCancel(ctx)))
			})
			assert.ErrorContains(t, err, "no luck")
			return errors.Join(p.Close(ctx), s.Sync(ctx))
		})
	})
}

func TestMisplacedMatricesAreRefused(t *testing.T) {
	gputest.UseFake(t)
	mode{2, lbcomm.SubgridConfig{Primary: 2}}.run(t, func(ctx context.Context, m *lbcomm.Manager) error {
		return allOnDevices.with(m, func(s matrix.Stream) error {
			layers := twoLayers()
			layers[1].WeightGrad = placed(s, layers[1].WeightGrad)
			_, err := kfac.New(ctx, m, layers, kfac.Config{})
			assert.ErrorIs(t, err, engine.ErrInvalid)
			assert.ErrorContains(t, err, `"head" is not all on the host`)

			_, err = kfac.New(ctx, m, placeLayers([]matrix.Stream{s, nil}[m.World().Rank()], twoLayers()), kfac.Config{})
			assert.ErrorIs(t, err, engine.ErrMismatch)
			assert.ErrorContains(t, err, "layers on a device")

			p, err := kfac.New(ctx, m, placeLayers(s, twoLayers()), kfac.Config{})
			if err != nil {
				return err
			}
			if err := m.World().Barrier(ctx); err != nil {
				return err
			}
			assert.ErrorContains(t, p.Step(ctx, rate, goodPasses), "the samples are not on the stream")
			return p.Close(ctx)
		})
	})
}

func placeLayers[T float32 | float64](s matrix.Stream, layers []kfac.Layer[T]) []kfac.Layer[T] {
	layers = slices.Clone(layers)
	for i := range layers {
		l := &layers[i]
		l.Weights, l.WeightGrad, l.Bias, l.BiasGrad = placed(s, l.Weights), placed(s, l.WeightGrad), placed(s, l.Bias), placed(s, l.BiasGrad)
	}
	return layers
}

func placeSamples[T float32 | float64](s matrix.Stream, samples []kfac.Samples[T]) []kfac.Samples[T] {
	samples = slices.Clone(samples)
	for i := range samples {
		samples[i].Inputs, samples[i].Errors = placed(s, samples[i].Inputs), placed(s, samples[i].Errors)
	}
	return samples
}

func TestDeviceMemoryIsGivenBackAndItsLackReachesAll(t *testing.T) {
	machine, dir := gputest.UseFake(t), t.TempDir()
	square := func(n int) []kfac.Layer[float32] {
		return []kfac.Layer[float32]{{Weights: dense(n, n), WeightGrad: dense(n, n)}}
	}
	mode{2, lbcomm.SubgridConfig{Primary: 1}}.run(t, func(ctx context.Context, m *lbcomm.Manager) error {
		return primaryOnHost.with(m, func(s matrix.Stream) error {
			_, err := kfac.New(ctx, m, placeLayers(s, square(1400)), kfac.Config{})
			assert.ErrorContains(t, err, "out of memory")

			layers, inUse := placeLayers(s, square(20)), 0
			for round := range 3 {
				p, err := kfac.New(ctx, m, layers, kfac.Config{})
				if err != nil {
					return err
				}
				err = p.Step(ctx, rate, func(context.Context) ([]kfac.Samples[float32], error) {
					return []kfac.Samples[float32]{{Inputs: dense(4, 20), Errors: dense(4, 20)}}, nil
				})
				if err := errors.Join(err, p.Close(ctx)); err != nil {
					return err
				}
				if s != nil && round == 2 {
					assert.Equal(t, inUse, machine.Counts().BytesInUse)
				}
				inUse = machine.Counts().BytesInUse
				assert.ErrorContains(t, checkpoint.Save(ctx, m.World(), dir, checkpoint.State{"kfac": p}), "has been freed")
			}
			return nil
		})
	})
}

func TestLackOfMemoryForADistLayerIsNoInvalidArgument(t *testing.T) {
	gputest.UseFake(t)
	const rows = 2048
	const cols = fakegpu.Capacity * 3 / 8 / (4 * rows) // the weights and their gradient fit, and the whole copy does not
	mode{2, lbcomm.SubgridConfig{Primary: 1}}.run(t, func(ctx context.Context, m *lbcomm.Manager) error {
		return secondaryOnHost.with(m, func(s matrix.Stream) error {
			layout := matrix.Layout{Rows: matrix.MC, Cols: matrix.MR}
			weights, errWeights := matrix.NewDistOn[float32](s, m.TrainerGrid(), rows, cols, layout)
			grad, errGrad := matrix.NewDistOn[float32](s, m.TrainerGrid(), rows, cols, layout)
			if err := errors.Join(errWeights, errGrad); err != nil {
				return err
			}
			layers := []kfac.Layer[float32]{{Name: "wide", Dist: &kfac.DistLayer[float32]{Weights: weights, WeightGrad: grad}}}
			_, err := kfac.New(ctx, m, layers, kfac.Config{})
			assert.NotErrorIs(t, err, engine.ErrInvalid)
			assert.ErrorContains(t, err, `layer 0 "wide"`)
			assert.ErrorContains(t, err, "out of memory")
			if s != nil {
				assert.ErrorIs(t, err, cuda.ErrOutOfMemory)
			}
			return nil
		})
	})
}

// The trainers share a GPU, which at some of the widths has room for only one of them.
func TestLackOfMemoryReachesAllTrainers(t *testing.T) {
	gputest.UseFake(t)
	assert.NoError(t, lbcomm.RunLocal(testkit.Context(t), 4, engine.Config{}, func(ctx context.Context, m *lbcomm.Manager) error {
		if err := errors.Join(m.SplitTrainers(ctx, 2, 0), m.SplitTrainerGrid(ctx, lbcomm.SubgridConfig{Primary: 1})); err != nil {
			return err
		}
		return primaryOnHost.with(m, func(s matrix.Stream) error {
			for width := 500; ; width += 100 {
				layers := placeLayers(s, []kfac.Layer[float32]{{Weights: dense(width, 1), WeightGrad: dense(width, 1)}})
				p, err := kfac.New(ctx, m, layers, kfac.Config{AcrossTrainers: true})
				failed, errGather := lbcomm.AllGather(ctx, m.World(), err != nil)
				if errGather != nil || slices.Contains(failed, true) {
					assert.ErrorContains(t, err, "out of memory")
					return errGather
				}
				if err := p.Close(ctx); err != nil {
					return err
				}
			}
		})
	}))
}
