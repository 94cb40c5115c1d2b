package optim_test

import (
	"context"
	"errors"
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/grid"
	"github.com/lbcomm/lbcomm/matrix"
	"github.com/lbcomm/lbcomm/trainer/optim"
)

func zeros(name string, rows, cols int) optim.Param[float32] {
	return optim.Param[float32]{Name: name, Value: matrix.NewDense[float32](rows, cols, nil), Grad: matrix.NewDense[float32](rows, cols, nil)}
}

func requireError(r *rank, err, sentinel error, text string) {
	require.ErrorIs(r, err, sentinel, text)
	require.ErrorContains(r, err, text)
	require.ErrorAs(r, err, new(*engine.OpError))
}

func TestNewRefusesOnAllRanks(t *testing.T) {
	type arguments struct {
		params []optim.Param[float32]
		optim.Config
	}
	onHost(t, 4, func(r *rank) {
		g, err := grid.New(r.ctx, r.comm, 2)
		require.NoError(r, err)
		r.cleanup(g.Close)
		dist := func(l *matrix.Layout) *matrix.Dist[float32] {
			d, err := matrix.NewDist[float32](g, 4, 4, *l)
			require.NoError(r, err)
			return d
		}
		// spoil changes the arguments of rank 2. With alone, there is no data parallelism.
		for _, c := range []struct {
			sentinel error
			text     string
			alone    bool
			spoil    func(*arguments)
		}{
			{engine.ErrInvalid, "no Method", false, func(a *arguments) { a.Method = optim.Method{} }},
			{engine.ErrInvalid, "betas", false, func(a *arguments) { a.Method = optim.AdamW(0.9, 1, 1e-8) }},
			{engine.ErrInvalid, "betas", false, func(a *arguments) { a.Method = optim.AdamW(math.NaN(), 0.9, 1e-8) }},
			{engine.ErrInvalid, "positive as a float32", false, func(a *arguments) { a.Method = optim.AdamW(0.9, 0.9, 1e-60) }},
			{engine.ErrInvalid, "momentum is -1", false, func(a *arguments) { a.Method = optim.SGD(-1) }},
			{engine.ErrInvalid, "MaxNorm is NaN", false, func(a *arguments) { a.MaxNorm = math.NaN() }},
			{engine.ErrInvalid, "WeightDecay is -1", false, func(a *arguments) { a.params[0].WeightDecay = -1 }},
			{engine.ErrInvalid, "params[1] has no Name", false, func(a *arguments) { a.params[1].Name = "" }},
			{engine.ErrInvalid, `two parameters are named "a"`, false, func(a *arguments) { a.params[1].Name = "a" }},
			{engine.ErrInvalid, "is nil", false, func(a *arguments) { a.params[0].Value = nil }},
			{engine.ErrInvalid, "is nil", false, func(a *arguments) { a.params[1].Grad = (*matrix.Dist[float32])(nil) }},
			{engine.ErrInvalid, "constructors", false, func(a *arguments) { a.params[1].Grad = new(matrix.Dist[float32]) }},
			{engine.ErrInvalid, "dealt alike", false, func(a *arguments) { a.params[0].Grad = zeros("", 3, 2).Grad }},
			{engine.ErrInvalid, "dealt alike", false, func(a *arguments) { a.params[0].Value, a.params[0].Grad = dist(byRows), dist(byColumns) }},
			{engine.ErrInvalid, `the Value of "a" and the Grad of "b" share`, false, func(a *arguments) { a.params[1].Grad = a.params[0].Value }},
			{engine.ErrInvalid, "Data", false, func(a *arguments) { a.Data = g.ColComm() }},
			{engine.ErrInvalid, "Data", false, func(a *arguments) { a.Data = new(engine.Comm) }},
			{engine.ErrMismatch, "Data of 1 ranks", false, func(a *arguments) { a.Data = nil }},
			{engine.ErrMismatch, "SGD(0.5)", false, func(a *arguments) { a.Method = optim.SGD(0.5) }},
			{engine.ErrMismatch, "Shard true", false, func(a *arguments) { a.Shard = true }},
			{engine.ErrMismatch, "1 parameters", false, func(a *arguments) { a.params = a.params[:1] }},
			{engine.ErrMismatch, `"b" as a Dense of 3×2`, false, func(a *arguments) { a.params[1] = zeros("b", 3, 2) }},
			{engine.ErrMismatch, `"b" as a Dense of 3×2`, true, func(a *arguments) { a.params[1] = zeros("b", 3, 2) }},
			{engine.ErrMismatch, "WeightDecay 0.5", true, func(a *arguments) { a.params[1].WeightDecay = 0.5 }},
			{engine.ErrInvalid, `4 of the 16 elements of "c"`, true, func(a *arguments) {
				a.params[1] = optim.Param[float32]{Name: "c", Value: dist(byRows), Grad: dist(byRows)}
			}},
		} {
			a := arguments{[]optim.Param[float32]{zeros("a", 2, 3), zeros("b", 2, 3)}, optim.Config{Method: optim.SGD(0)}}
			if !c.alone {
				a.Data = g.RowComm()
			}
			if r.comm.Rank() == 2 {
				c.spoil(&a)
			}
			_, err := optim.New(r.ctx, r.comm, a.params, a.Config)
			requireError(r, err, c.sentinel, c.text)
		}

		cfg := optim.Config{Method: optim.SGD(0), Data: r.comm}
		_, err = optim.New[float32](r.ctx, g.RowComm(), nil, cfg)
		requireError(r, err, engine.ErrInvalid, "is in Data, but not in the communicator")
		_, err = optim.New(r.ctx, r.comm, []optim.Param[float32]{{Name: "a", Value: dist(byRows), Grad: dist(byRows)}}, cfg)
		requireError(r, err, engine.ErrMismatch, "from row 1")
		_, err = optim.New[float32](r.ctx, nil, nil, optim.Config{Method: optim.SGD(0)})
		requireError(r, err, engine.ErrInvalid, "nil")
	})
}

func TestARefusedStepChangesNothing(t *testing.T) {
	shape := mesh{2, 2, 1}
	want, _ := adamW.serial(shape, small, 1)
	everywhere(t, shape.size(), func(r *rank) {
		m := newModel[float64](r, shape, small)
		o := m.optimizer(adamW.config(true))
		refused := func(sentinel error, text string, odd bool, rate float64, samples int) {
			if !odd {
				rate, samples = 1, 1
			}
			_, err := o.Step(r.ctx, rate, samples)
			requireError(r, err, sentinel, text)
		}
		odd := r.comm.Rank() == 1
		refused(engine.ErrMismatch, "rank 1 passed a learning rate of 2", odd, 2, 1)
		refused(engine.ErrInvalid, "on rank 1, the learning rate is NaN", odd, math.NaN(), 1)
		refused(engine.ErrInvalid, "on rank 1, there are -5 samples", odd, 1, -5)
		refused(engine.ErrInvalid, "no data-parallel rank has any samples", true, 1, 0)
		grad := m.params[0].Grad.Local()
		whole := *grad
		if odd {
			*grad = *grad.Slice(0, 1, 0, 2)
		}
		refused(engine.ErrInvalid, `"w1": its Grad is 1×2`, odd, 1, 1)
		*grad = whole
		m.step(o, 0)
		m.requireWeights(want, 1e-12)
	})
}

func TestAFreedMatrixIsRefused(t *testing.T) {
	onDevices(t, 1, func(r *rank) {
		p := zeros("w", 2, 2)
		value, err := matrix.NewDenseOn[float32](r.stream, 2, 2)
		require.NoError(r, err)
		p.Value = value
		cfg := optim.Config{Method: optim.SGD(0.9)}
		_, err = optim.New(r.ctx, r.comm, []optim.Param[float32]{p}, cfg)
		requireError(r, err, engine.ErrInvalid, "on one stream")

		grad, err := matrix.NewDenseOn[float32](r.stream, 2, 2)
		require.NoError(r, err)
		p.Grad = grad
		o, err := optim.New(r.ctx, r.comm, []optim.Param[float32]{p}, cfg)
		require.NoError(r, err)
		require.NoError(r, grad.Free())
		_, err = o.Step(r.ctx, 1, 1)
		requireError(r, err, engine.ErrInvalid, "its Grad has been freed")
		require.NoError(r, errors.Join(o.Close(), value.Free()))
	})
}

func TestCopiesWithDifferentValuesAreRefused(t *testing.T) {
	shape := mesh{1, 1, 2}
	everywhere(t, shape.size(), func(r *rank) {
		m := newModel[float32](r, shape, []spec{{4, 5, byRows, 0, 0}})
		m.params[0].Value, m.params[0].Grad = m.params[0].Value.Local(), m.params[0].Grad.Local()
		o := m.optimizer(adamW.config(false))
		for range 2 {
			_, err := o.Step(r.ctx, 1, 1)
			requireError(r, err, engine.ErrMismatch, `different values for "w0"`)
		}
		require.NoError(r, matrix.Broadcast(r.ctx, r.comm, m.params[0].Value.Local(), 0))
		m.step(o, 0)
	})
}

// This is what a program gets if it forgets Data, or to average.
func TestCopiesWithDifferentGradientsAreRefused(t *testing.T) {
	shape := mesh{2, 1, 1}
	onHost(t, shape.size(), func(r *rank) {
		m := newModel[float64](r, shape, small)
		for _, cfg := range []optim.Config{{}, {Data: m.data, Averaged: true}, {Data: m.data, Averaged: true, Shard: true}} {
			cfg.Method = optim.SGD(0)
			o, err := optim.New(r.ctx, r.comm, m.params, cfg)
			require.NoError(r, err)
			r.cleanup(o.Close)
			_, err = o.Step(r.ctx, 1, m.backward(0))
			requireError(r, err, engine.ErrMismatch, "different gradients")
			m.requireWeights(tabulate(small, initial), 0)
		}
	})
}

// Rank 1 forgets to reduce one gradient over the tensor-parallel ranks.
func TestARefusalNamesTheParameterWhoseCopiesDiffer(t *testing.T) {
	shape := mesh{2, 1, 2}
	onHost(t, shape.size(), func(r *rank) {
		m := newModel[float32](r, shape, small)
		o := m.optimizer(adamW.config(true))
		samples := m.backward(0)
		if r.comm.Rank() == 1 {
			m.fill(m.params[2].Grad, func(int) float64 { return 0 })
		}
		_, err := o.Step(r.ctx, 1, samples)
		requireError(r, err, engine.ErrMismatch, `different gradients for "w2"`)
	})
}

// Rank 1's data-parallel peer never comes to the step, as when it waits for the rank that has failed.
func TestAFailureReachesARankWhosePeerIsElsewhere(t *testing.T) {
	shape := mesh{2, 2, 1}
	onHost(t, shape.size(), func(r *rank) {
		o := newModel[float32](r, shape, small).optimizer(adamW.config(false))
		require.NoError(r, r.comm.Barrier(r.ctx))
		ctx, cancel := context.WithCancel(r.ctx)
		defer cancel()
		if r.comm.Rank() == 0 {
			cancel()
		}
		if r.comm.Rank() < 2 {
			_, err := o.Step(ctx, 1, 1)
			failure, ok := errors.AsType[*engine.OpError](err)
			require.True(r, ok, "%v", err)
			require.Equal(r, []int{0}, failure.Ranks, "%v", err)
		}
	})
}

func TestAFailureOnOneRankReachesAll(t *testing.T) {
	shape := mesh{2, 2, 1}
	everywhere(t, shape.size(), func(r *rank) {
		m := newModel[float32](r, shape, small)
		o := m.optimizer(adamW.config(true))
		m.step(o, 0)
		require.NoError(r, r.comm.Barrier(r.ctx))
		ctx, cancel := context.WithCancel(r.ctx)
		defer cancel()
		if r.comm.Rank() == 3 {
			cancel()
		}
		for range 2 {
			_, err := o.Step(ctx, 1, 1)
			failure, ok := errors.AsType[*engine.OpError](err)
			require.True(r, ok, "%v", err)
			require.Equal(r, []int{3}, failure.Ranks, "%v", err)
		}
		require.NoError(r, errors.Join(o.Close(), o.Close()))
		_, err := o.Step(r.ctx, 1, 1)
		require.ErrorIs(r, err, engine.ErrClosed)
	})
}
