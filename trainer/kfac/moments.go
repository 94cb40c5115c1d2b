package kfac

import (
	"context"
	"fmt"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/matrix"
)

// momentStarts places the moments of all layers in one buffer. It ends with that buffer's length.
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

// momentsIn returns a layer's part of such a buffer, or nil if it has none.
func momentsIn[T, F float](buffer []F, o *outcome[T], layer int) *matrix.Dense[F] {
	part, s := buffer[o.momentStarts[layer]:o.momentStarts[layer+1]], o.model[layer].gradShape()
	if len(part) == 0 {
		return nil
	}
	return matrix.NewDense(s.rows, s.cols, part)
}

type momentScratch[T float] struct {
	inputs, errors, product, sums []T
	totals                        []float64
}

// addMoments adds the batch, if there is one, to the moments' averages, and completes o with them.
func (v *inverter[T]) addMoments(ctx context.Context, o *outcome[T], b batch[T]) error {
	if b.weight > 0 {
		totals, err := v.sumMoments(ctx, o, b)
		if err != nil {
			return err
		}
		averages := asRow(v.moments)
		must(matrix.Scale(averages, b.keep, averages))
		must(matrix.AddScaled(averages, averages, b.weight, asRow(totals)))
	}
	convert(o.moments(), v.moments)
	return nil
}

// sumMoments returns the sums over all ranks' samples.
func (v *inverter[T]) sumMoments(ctx context.Context, o *outcome[T], b batch[T]) ([]float64, error) {
	room := &v.momentScratch
	room.sums, room.totals = resized(room.sums, len(v.moments)), resized(room.totals, len(v.moments))
	clear(room.sums)
	for i, l := range v.model {
		method, ok := l.Method.(MomentMethod[T])
		inputs, errors := b.columns[2*i+inputFactor], b.columns[2*i+errorFactor]
		if !ok || shapeOf(inputs.values).rows == 0 {
			continue
		}
		s, sum := loadFactors(nil, o, o.data, o.packing, i), momentsIn(room.sums, o, i)
		s.Scratch = scratch(&room.product, l.gradShape())
		samples := Samples[T]{Inputs: unfold(inputs, &room.inputs), Errors: unfold(errors, &room.errors), Positions: inputs.positions}
		if err := method.SumMoments(sum, samples, s); err != nil {
			return nil, fmt.Errorf("%s: %w", v.model.label(i), err)
		}
		if !finite(norm(sum)) {
			return nil, fmt.Errorf("%s: SumMoments has made a NaN or an infinity of finite samples", v.model.label(i))
		}
	}
	convert(room.totals, room.sums)
	return room.totals, engine.AllReduce(ctx, v.peers, room.totals, room.totals, engine.Sum)
}
