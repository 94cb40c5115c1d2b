package kfac

import (
	"cmp"
	"context"

	"github.com/lbcomm/lbcomm/matrix"
)

// columns is the part of the records that makes one factor.
type columns[T float] struct {
	values           *matrix.Dense[T] // a row for each sample, with its positions side by side
	remainders       *matrix.Dense[T] // to be added to values, in a normalization layer
	runs             []rowRun
	order, positions int
	share            float64 // the weight of each position: 1 for inputs, and 1/positions for errors
	damping          float64 // the least that the factor will get; set in float32 models
}

// A rowRun is consecutive rows that share a scale. There are few, since all records of one
// micro-batch do.
type rowRun struct {
	start, end int
	scale      float64
}

// columns divides records among the factors.
func (m model[T]) columns(ctx context.Context, records *matrix.Dense[T], positions []int) (all []columns[T], _ error) {
	s, col := shapeOf(records), 0
	scales, err := download(ctx, colsOf(records, s.cols-1, s.cols))
	if err != nil {
		return nil, err
	}
	runs := [2][]rowRun{inputFactor: {{0, s.rows, 1}}, errorFactor: runsOf(scales)}
	for i, l := range m {
		for f, order := range l.orders() {
			c := columns[T]{runs: runs[f], order: order, positions: l.rowsPerRecord(positions[i]), share: 1}
			end := col + c.positions*order
			c.values = colsOf(records, col, end)
			if l.Normalization {
				c.values, c.remainders, c.positions = colsOf(records, col, col+order), colsOf(records, col+order, end), 1
			}
			if f == errorFactor {
				c.share = 1 / float64(c.positions)
			}
			all, col = append(all, c), end
		}
	}
	return all, nil
}

func runsOf[T float](scales []T) (runs []rowRun) {
	for i, scale := range scales {
		if i == 0 || scale != scales[i-1] {
			runs = append(runs, rowRun{start: i, scale: float64(scale)})
		}
		runs[len(runs)-1].end = i + 1
	}
	return runs
}

func (c columns[T]) trace() (sum float64, _ error) {
	for _, run := range c.runs {
		n, err := matrix.LocalNorm(rowsOf(c.values, run.start, run.end))
		if err != nil {
			return 0, err
		}
		sum += run.scale * n * run.scale * n
	}
	return c.share * sum, nil
}

// unfold returns the scaled samples in room, with a row for each position.
func unfold[T, F float](c columns[T], mem *memory, room *buffer[F]) (*matrix.Dense[F], error) {
	s := shapeOf(c.values)
	both, err := room.get(mem, shape{s.rows + shapeOf(c.remainders).rows, s.cols})
	if err != nil {
		return nil, err
	}
	x := rowsOf(both, 0, s.rows)
	err = matrix.Convert(x, c.values)
	if c.remainders != nil {
		remainders := rowsOf(both, s.rows, 2*s.rows)
		err = cmp.Or(err, matrix.Convert(remainders, c.remainders), matrix.AddScaled(x, x, 1, remainders))
	}
	for _, run := range c.runs {
		if rows := rowsOf(x, run.start, run.end); run.scale != 1 {
			err = cmp.Or(err, matrix.Scale(rows, F(run.scale), rows))
		}
	}
	return x.Reshape(s.rows*c.positions, c.order), err
}
