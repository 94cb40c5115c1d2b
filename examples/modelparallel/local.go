package main

import (
	"iter"

	"github.com/lbcomm/lbcomm/examples/internal/nn"
	"github.com/lbcomm/lbcomm/matrix"
)

// local returns the elements of d that this rank holds.
func local[T nn.Float](d *matrix.Dist[T]) []T {
	data, _ := d.Local().Raw()
	return data
}

// localRows yields this rank's part of each row that it holds, with its global index.
func localRows[T nn.Float](d *matrix.Dist[T]) iter.Seq2[int, []T] {
	return func(yield func(int, []T) bool) {
		rows, cols := d.Local().Dims()
		data, stride := d.Local().Raw()
		for i := 0; i < rows && cols > 0; i++ {
			if !yield(d.GlobalRow(i), data[i*stride:][:cols]) {
				return
			}
		}
	}
}
