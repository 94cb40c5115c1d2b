package kfac

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/matrix"
)

// momentStarts places the moments of all layers in one row. It ends with that row's length.
func (m model[T]) momentStarts() []int {
	starts := make([]int, len(m)+1)
	for i, l := range m {
		starts[i+1] = starts[i]
		if _, ok := l.Method.(MomentMethod[T]); ok {
			starts[i+1] += l.gradShape().rows * l.gradShape().cols
		}
	}
	return starts
}

// momentsIn returns a layer's part of such a row, or nil if it has none.
func momentsIn[T, F float](row *matrix.Dense[F], o *outcome[T], layer int) *matrix.Dense[F] {
	if o.momentStarts[layer] == o.momentStarts[layer+1] {
		return nil
	}
	return part(row, o.momentStarts[layer], o.model[layer].gradShape())
}

type momentScratch[T float] struct {
	state                         stateBuffer[T]
	inputs, errors, product, sums buffer[T]
	totals                        buffer[float64]
}

// addMoments adds the batch, if there is one, to the moments' averages, and completes o with them.
func (v *inverter[T]) addMoments(ctx context.Context, o *outcome[T], b batch[T]) error {
	if b.weight > 0 {
		totals, err := v.sumMoments(ctx, o, b)
		if err != nil {
			return err
		}
		if err := cmp.Or(matrix.Scale(v.moments, b.keep, v.moments), matrix.AddScaled(v.moments, v.moments, b.weight, totals)); err != nil {
			return err
		}
	}
	return matrix.Convert(o.moments(), v.moments)
}

// sumMoments returns the sums over all ranks' samples.
func (v *inverter[T]) sumMoments(ctx context.Context, o *outcome[T], b batch[T]) (*matrix.Dense[float64], error) {
	sums, err := v.momentScratch.sums.get(v.mem, shapeOf(v.moments))
	if err == nil {
		err = matrix.Fill(sums, 0)
	}
	if err != nil {
		return nil, err
	}
	for i := range v.model {
		if err := v.sumLayerMoments(momentsIn(sums, o, i), o, i, b); err != nil {
			return nil, fmt.Errorf("%s: %w", v.model.label(i), err)
		}
	}
	totals, err := copyTo(&v.momentScratch.totals, v.mem, sums)
	if err != nil {
		return nil, err
	}
	return totals, matrix.AllReduce(ctx, v.peers, totals, engine.Sum)
}

// sumLayerMoments sums over this rank's samples, if it has any and the layer has moments.
func (v *inverter[T]) sumLayerMoments(sum *matrix.Dense[T], o *outcome[T], layer int, b batch[T]) error {
	l, room, both := v.model[layer], &v.momentScratch, b.columns[2*layer:]
	method, ok := l.Method.(MomentMethod[T])
	if !ok || shapeOf(both[inputFactor].values).rows == 0 {
		return nil
	}
	s, errState := loadState(&room.state, o, o.data, o.packing, layer)
	scratch, errScratch := room.product.get(v.mem, l.gradShape())
	x, errInputs := unfold(both[inputFactor], v.mem, &room.inputs)
	e, errErrors := unfold(both[errorFactor], v.mem, &room.errors)
	if err := cmp.Or(errState, errScratch, errInputs, errErrors); err != nil {
		return err
	}
	s.Scratch = scratch
	if err := method.SumMoments(sum, Samples[T]{Inputs: x, Errors: e, Positions: both[inputFactor].positions}, s); err != nil {
		return err
	}
	norm, err := matrix.LocalNorm(sum)
	if err == nil && !finite(norm) {
		return errors.New("SumMoments has made a NaN or an infinity of finite samples")
	}
	return err
}
