package pipeline

import (
	"context"
	"fmt"
	"math"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/matrix"
)

// A Pass is a stage's forward or backward computation on one micro-batch. Its calls must
// use ctx, which ends when any rank has failed, and when the run returns. On a device it
// need only put its work on the Pipeline's stream.
type Pass[T engine.Number] func(ctx context.Context, b MicroBatch[T]) error

// MicroBatch is what a [Pass] works on. Its matrices are the Pipeline's, and have no padding.
// One that the pass must fill holds stale values, and one that it reads it may also overwrite.
type MicroBatch[T engine.Number] struct {
	// Index counts the run's micro-batches from 0.
	Index int
	// Last marks the run's last micro-batch. Its backward pass completes the weights' gradients.
	Last bool
	// The micro-batch is rows Offset to Offset+Rows−1 of the batch.
	Offset, Rows int
	// Slot says where to save activations for the backward pass: no other micro-batch has it
	// between the two passes. It is less than [Pipeline.Slots], and 0 in [Pipeline.Forward].
	Slot int

	// The forward pass reads Input and fills Output, and the backward pass finds both as
	// they were left. Input is nil on the first stage, and Output on the last.
	Input, Output *matrix.Dense[T]
	// The backward pass reads OutputGrad and fills InputGrad. They are nil where Output and
	// Input are, and in the forward pass.
	OutputGrad, InputGrad *matrix.Dense[T]
}

// Split cuts a batch into micro-batches of whole samples, as evenly as possible, and returns
// their numbers of rows, the largest first. None is empty, so with few samples there are
// fewer than microBatches. A sample has several rows if it is a sequence, for example.
func Split(samples, rowsPerSample, microBatches int) ([]int, error) {
	if samples < 0 || rowsPerSample < 1 || microBatches < 1 || samples > math.MaxInt/rowsPerSample {
		return nil, invalid("%d samples of %d rows in %d micro-batches; want 0 or more samples, at least 1 of the others, and rows that fit an int",
			samples, rowsPerSample, microBatches)
	}
	rows := make([]int, min(samples, microBatches))
	for i := range rows {
		rows[i] = samples / len(rows) * rowsPerSample
		if i < samples%len(rows) {
			rows[i] += rowsPerSample
		}
	}
	return rows, nil
}

// offsetsOf returns the first row of each micro-batch, and after them the number of rows.
func offsetsOf(rows []int) ([]int, error) {
	offsets := make([]int, len(rows)+1)
	for i, n := range rows {
		if n < 0 || n > math.MaxInt-offsets[i] {
			return nil, fmt.Errorf("micro-batch %d has %d rows; none may be negative, and their sum must fit an int", i, n)
		}
		offsets[i+1] = offsets[i] + n
	}
	return offsets, nil
}
