package optim_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
	"github.com/lbcomm/lbcomm/trainer/checkpoint"
	"github.com/lbcomm/lbcomm/trainer/optim"
)

func (m *model[F]) state(o *optim.Optimizer[F]) checkpoint.State {
	state := checkpoint.State{"optimizer": o}
	for _, p := range m.params {
		state[p.Name] = p.Value
	}
	return state
}

// Every mesh has two data-parallel ranks, so that the gradients are the same.
func TestAStateLoadsInTheOtherModeOnAnotherMesh(t *testing.T) {
	saving, loading := mesh{2, 2, 2}, mesh{2, 1, 3}
	for i, how := range testkit.Cases([]recipe{adamW}, recipes[1], recipes[2], adamW) {
		shard := i%2 == 0
		t.Run(fmt.Sprint(how, shard), func(t *testing.T) {
			dir := t.TempDir()
			want, _ := how.serial(saving, small, steps)
			everywhere(t, saving.size(), func(r *rank) {
				m := newModel[float64](r, saving, small)
				o := m.optimizer(how.config(shard))
				m.step(o, 0)
				m.step(o, 1)
				require.NoError(r, checkpoint.Save(r.ctx, r.comm, dir, m.state(o)))
			})
			everywhere(t, loading.size(), func(r *rank) {
				m := newModel[float64](r, loading, small)
				o := m.optimizer(how.config(!shard))
				require.NoError(r, checkpoint.Load(r.ctx, r.comm, dir, m.state(o)))
				m.step(o, o.Steps())
				m.requireWeights(want, 1e-12)
			})
		})
	}
}

// The first and the last stage hold the tied weights at different places in their buckets, where
// a ring would sum over the ranks in different orders. Save refuses copies that differ by a bit.
func TestTiedWeightsKeepTheSameBitsWithoutReproducible(t *testing.T) {
	shape, tied := mesh{4, 3, 1}, spec{rows: 7, cols: 9}
	specs := []spec{tied, {rows: 1, cols: 1}, {rows: 20, cols: 9}}
	dir := t.TempDir()
	onHostWith(t, engine.Config{Algorithm: "ring"}, shape.size(), func(r *rank) {
		for _, shard := range []bool{false, true} {
			m := newModel[float32](r, shape, specs)
			if m.index[0] == 2 {
				m.add(nil, 0, tied)
			}
			_, norms := adamW.serial(shape, specs, 1)
			o := m.optimizer(adamW.config(shard))
			require.InEpsilon(r, norms[0], m.step(o, 0).Norm, tolerance[float32]())
			require.NoError(r, checkpoint.Save(r.ctx, r.comm, dir, m.state(o)))
		}
	})
}
