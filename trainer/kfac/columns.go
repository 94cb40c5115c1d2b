package kfac

import "github.com/lbcomm/lbcomm/matrix"

// columns is the part of the records that makes one factor.
type columns[T float] struct {
	values           *matrix.Dense[T] // a row for each sample, with its positions side by side
	remainders       *matrix.Dense[T] // to be added to values, in a normalization layer
	scales           *matrix.Dense[T] // of each row; nil for inputs
	order, positions int
	share            float64 // the weight of each position: 1 for inputs, and 1/positions for errors
	damping          float64 // the least that the factor will get; set in float32 models
}

// columns divides records among the factors.
func (m model[T]) columns(data []T, positions []int) (all []columns[T]) {
	cols := m.recordLen(positions)
	rows, col := len(data)/cols, 0
	records := matrix.NewDense(rows, cols, data)
	for i, l := range m {
		for f, order := range l.orders() {
			c := columns[T]{order: order, positions: l.rowsPerRecord(positions[i]), share: 1}
			end := col + c.positions*order
			c.values = records.Slice(0, rows, col, end)
			if l.Normalization {
				c.values, c.remainders, c.positions = records.Slice(0, rows, col, col+order), records.Slice(0, rows, col+order, end), 1
			}
			if f == errorFactor {
				c.scales, c.share = records.Slice(0, rows, cols-1, cols), 1/float64(c.positions)
			}
			all, col = append(all, c), end
		}
	}
	return all
}

// runs yields each range of consecutive rows that share a scale. There are few, since
// all records of one micro-batch do.
func (c columns[T]) runs(yield func(run rowRun) bool) {
	rows := shapeOf(c.values).rows
	for start := 0; start < rows; {
		run := rowRun{start, rows, 1}
		if c.scales != nil {
			run = rowRun{start, start + 1, float64(c.scales.At(start, 0))}
			for run.end < rows && float64(c.scales.At(run.end, 0)) == run.scale {
				run.end++
			}
		}
		if !yield(run) {
			return
		}
		start = run.end
	}
}

type rowRun struct {
	start, end int
	scale      float64
}

func (c columns[T]) trace() (sum float64) {
	for run := range c.runs {
		n := run.scale * norm(c.values.Slice(run.start, run.end, 0, shapeOf(c.values).cols))
		sum += n * n
	}
	return c.share * sum
}

// unfold returns the scaled samples in room, with a row for each position.
func unfold[T, F float](c columns[T], room *[]F) *matrix.Dense[F] {
	s := shapeOf(c.values)
	x := scratch(room, s)
	must(matrix.Convert(x, c.values))
	if c.remainders != nil {
		remainders := matrix.NewDense[F](s.rows, s.cols, nil)
		must(matrix.Convert(remainders, c.remainders))
		must(matrix.AddScaled(x, x, 1, remainders))
	}
	for run := range c.runs {
		if run.scale != 1 {
			part := x.Slice(run.start, run.end, 0, s.cols)
			must(matrix.Scale(part, F(run.scale), part))
		}
	}
	return matrix.NewDense(s.rows*c.positions, c.order, *room)
}
