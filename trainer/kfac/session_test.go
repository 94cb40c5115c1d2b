package kfac_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"gonum.org/v1/gonum/mat"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
	"github.com/lbcomm/lbcomm/lbcomm"
	"github.com/lbcomm/lbcomm/matrix"
	"github.com/lbcomm/lbcomm/trainer/kfac"
)

// setup is a way to train a network with the package.
type setup struct {
	specs        []spec
	cfg          kfac.Config
	method       kfac.Method[float64]
	microBatches bool
	dist         []int // the model-parallel layers
	placement
}

// session is one rank's part of a training.
type session struct {
	setup
	m              *lbcomm.Manager
	data           *engine.Comm // the ranks that share a batch
	trains         bool
	net            network
	stream         matrix.Stream
	onHost, layers []kfac.Layer[float64] // net's matrices, and those that p has
	p              *kfac.Preconditioner[float64]
	spoil          func(network) // on the rank with the last samples
}

// run starts the ranks of a mode, and with AcrossTrainers those of two trainers.
func (c setup) run(t *testing.T, mode mode, rank func(context.Context, *session) error) {
	ranks := mode.ranks
	if c.cfg.AcrossTrainers {
		ranks *= 2
	}
	assert.NoError(t, lbcomm.RunLocal(testkit.Context(t), ranks, engine.Config{}, func(ctx context.Context, m *lbcomm.Manager) error {
		if err := m.SplitTrainers(ctx, mode.ranks, 0); err != nil {
			return err
		}
		if err := m.SplitTrainerGrid(ctx, mode.SubgridConfig); err != nil {
			return err
		}
		return c.with(m, func(stream matrix.Stream) error { return c.start(ctx, m, stream, rank) })
	}), mode)
}

func (c setup) start(ctx context.Context, m *lbcomm.Manager, stream matrix.Stream, rank func(context.Context, *session) error) (err error) {
	s := &session{setup: c, m: m, stream: stream, data: m.Trainer(), trains: m.GridType() != lbcomm.SecondaryGrid, net: newNetwork(c.specs, 1)}
	if !s.trains {
		s.net = newNetwork(c.specs, 2) // so that weights which fail to arrive show
	}
	if c.cfg.AcrossTrainers {
		if s.data, err = m.World().Split(ctx, int(m.GridType()), 0); err != nil {
			return err
		}
	}
	for i, l := range s.net {
		layer := kfac.Layer[float64]{Name: fmt.Sprint("fc", i), Weights: matrix.FromGonum(l.w), WeightGrad: matrix.FromGonum(l.dw), Normalization: l.normalization}
		if l.b != nil {
			layer.Bias, layer.BiasGrad = matrix.FromGonum(l.b), matrix.FromGonum(l.db)
		}
		if !l.normalization {
			layer.Method = c.method
		}
		s.onHost = append(s.onHost, layer)
	}
	s.layers = placeLayers(stream, s.onHost)
	for _, i := range c.dist {
		l, own := s.net[i], &s.layers[i]
		own.Weights, own.WeightGrad, own.Bias, own.BiasGrad = nil, nil, nil, nil
		own.Dist = &kfac.DistLayer[float64]{Weights: s.deal(l.w, i), WeightGrad: s.deal(l.dw, i+1), Bias: s.deal(l.b, i+2), BiasGrad: s.deal(l.db, i)}
	}
	if s.p, err = kfac.New(ctx, m, s.layers, c.cfg); err != nil {
		return err
	}
	defer s.p.Close(ctx)
	if err := m.World().Barrier(ctx); err != nil { // so that no rank's failure reaches another in New
		return err
	}
	return errors.Join(rank(ctx, s), s.p.Close(ctx))
}

// deal returns a copy of m in one of several layouts.
func (s *session) deal(m *mat.Dense, variant int) *matrix.Dist[float64] {
	if m == nil {
		return nil
	}
	layouts := []matrix.Layout{{Rows: matrix.MC, Cols: matrix.MR}, {Rows: matrix.Star, Cols: matrix.VR.Block(2)}, {Rows: matrix.VC, Cols: matrix.Star}}
	rows, cols := m.Dims()
	d, err := matrix.NewDistOn[float64](s.stream, s.m.TrainerGrid(), rows, cols, layouts[variant%len(layouts)])
	if err != nil || d.Fill(m.At) != nil {
		panic("no Dist")
	}
	return d
}

// eachDist pairs the model-parallel weights (0) or gradients (1) with the network's.
func (s *session) eachDist(which int, f func(*matrix.Dist[float64], *mat.Dense) error) (err error) {
	for _, i := range s.dist {
		d := s.layers[i].Dist
		parts := [][2]*matrix.Dist[float64]{{d.Weights, d.WeightGrad}, {d.Bias, d.BiasGrad}}
		for j, p := range s.net[i : i+1].parameters() {
			err = errors.Join(err, f(parts[j][which], p[which]))
		}
	}
	return err
}

// eachCopy does the same for the other layers, if they are copies on a device.
func (s *session) eachCopy(which int, f func(onDevice, onHost *matrix.Dense[float64]) error) (err error) {
	parts := func(l kfac.Layer[float64]) [2]*matrix.Dense[float64] {
		return [][2]*matrix.Dense[float64]{{l.Weights, l.Bias}, {l.WeightGrad, l.BiasGrad}}[which]
	}
	for i, l := range s.layers {
		for j, m := range parts(l) {
			if m != nil && s.stream != nil {
				err = errors.Join(err, f(m, parts(s.onHost[i])[j]))
			}
		}
	}
	return err
}

// store copies the network's weights or gradients to the layers that do not share them.
func (s *session) store(ctx context.Context, which int) error {
	return errors.Join(
		s.eachCopy(which, func(onDevice, onHost *matrix.Dense[float64]) error { return matrix.Copy(ctx, onDevice, onHost) }),
		s.eachDist(which, func(d *matrix.Dist[float64], m *mat.Dense) error { return d.Fill(m.At) }))
}

// load undoes store.
func (s *session) load(ctx context.Context, which int) error {
	return errors.Join(
		s.eachCopy(which, func(onDevice, onHost *matrix.Dense[float64]) error { return matrix.Copy(ctx, onHost, onDevice) }),
		s.eachDist(which, func(d *matrix.Dist[float64], m *mat.Dense) error {
			whole, err := matrix.Collect(ctx, d)
			if err == nil {
				m.Copy(whole)
			}
			return err
		}))
}

func (s *session) samples(from, to int) []kfac.Samples[float64] {
	samples := make([]kfac.Samples[float64], len(s.net))
	if from < to {
		s.net.passes(s.p.Steps(), from, to)
		for i, l := range s.net {
			samples[i] = kfac.Samples[float64]{Inputs: matrix.FromGonum(l.x), Errors: matrix.FromGonum(l.e), Positions: l.positions}
		}
	}
	return samples
}

// passes gives the ranks shares that are unequal, change with the step, and are at times empty.
func (s *session) passes(ctx context.Context) ([]kfac.Samples[float64], error) {
	if !s.trains && !s.m.Subgrid().TwoModels {
		return nil, errors.New("passes on the secondary grid of one model")
	}
	if err := s.load(ctx, 0); err != nil {
		return nil, err
	}
	c := s.data
	bound := func(r int) int { return batchSize * r * r * r / (c.Size() * c.Size() * c.Size()) }
	share := (c.Rank() + s.p.Steps()) % c.Size()
	from, to := bound(share), bound(share+1)
	for first := from; s.microBatches && (first < to || first == from); first += 5 {
		if err := s.p.Add(ctx, placeSamples(s.stream, s.samples(first, min(first+5, to)))); err != nil {
			return nil, err
		}
	}
	whole := map[int]kfac.Samples[float64]{}
	if s.dist != nil {
		s.samples(0, batchSize)
	}
	for _, i := range s.dist {
		l := s.net[i]
		whole[i] = kfac.Samples[float64]{DistInputs: s.deal(l.x, i), DistErrors: s.deal(l.e, i+1), Positions: l.positions}
	}
	samples := s.samples(from, to)
	for i, w := range whole {
		samples[i] = w
	}
	if s.spoil != nil && to == batchSize {
		s.spoil(s.net)
	}
	samples = placeSamples(s.stream, samples)
	if s.microBatches {
		samples = nil
	}
	if !s.trains {
		return samples, nil
	}
	for _, p := range s.net.parameters() {
		if from == to {
			p[1].Zero()
		}
		p[1].Scale(float64(to-from)/batchSize, p[1])
		if err := matrix.AllReduce(ctx, c, matrix.FromGonum(p[1]), engine.Sum); err != nil {
			return nil, err
		}
	}
	return samples, s.store(ctx, 1)
}

// trainUntil steps until so many steps have counted, or one fails.
func (s *session) trainUntil(ctx context.Context, end int) error {
	for s.p.Steps() < end {
		// Transfers must survive the context of the step that starts them.
		stepCtx, cancel := context.WithCancel(ctx)
		err := s.p.Step(stepCtx, rate, s.passes)
		cancel()
		if err != nil {
			return err
		}
		if !s.trains {
			continue
		}
		if err := s.load(ctx, 1); err != nil {
			return err
		}
		s.net.update()
		if err := s.store(ctx, 0); err != nil {
			return err
		}
	}
	return nil
}

func distance(a, b *mat.Dense) float64 {
	var diff mat.Dense
	diff.Sub(a, b)
	return mat.Norm(&diff, 2)
}

func (s *session) assertNear(t *testing.T, want network, tolerance float64) {
	for i, got := range s.net.parameters() {
		if s.trains {
			assert.LessOrEqual(t, distance(got[0], want.parameters()[i][0]), tolerance, "parameter %d", i)
		}
	}
}

func (s *session) assertFactors(ctx context.Context, t *testing.T, want []averages) error {
	for i, w := range want {
		a, g, err := s.p.Factors(ctx, i)
		if err != nil {
			return err
		}
		for f, got := range []*matrix.Dense[float64]{a, g} {
			want := []*mat.Dense{w.a, w.g}[f]
			if want == nil || s.m.GridType() == lbcomm.PrimaryGrid {
				assert.Nil(t, got)
			} else if assert.NotNil(t, got) {
				assert.Less(t, distance(matrix.ToGonum(got), want), 1e-9, "layer %d", i)
			}
		}
	}
	return nil
}
