// Package checkpoint saves a job's state, and loads it on any layout and number of ranks.
package checkpoint

import (
	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/matrix"
)

// State names what one rank saves or loads. An entry is a *matrix.Dense, a *matrix.Dist,
// a [Shard], a pointer to a value that lbcomm.Broadcast takes, a [Source], or another State,
// whose names join this one's with a dot. Ranks may pass different names.
type State map[string]any

// A Source, such as an optimizer, stands for the State that it returns.
type Source interface {
	// CheckpointState is called once in each Save or Load, and must not communicate.
	// Load writes through the result's matrices and pointers.
	CheckpointState() State
}

// Shard returns an entry for a matrix with the shape and layout of of, whose elements it
// does not use. Of the local part, counted row by row, this rank holds only the n elements
// from offset on, in the 1×n matrix data. n may be 0. Other ranks hold the rest.
func Shard[T engine.Number](of matrix.Matrix[T], offset int, data *matrix.Dense[T]) any {
	return shard[T]{of, offset, data}
}

type shard[T engine.Number] struct {
	of     matrix.Matrix[T]
	offset int
	data   *matrix.Dense[T]
}
