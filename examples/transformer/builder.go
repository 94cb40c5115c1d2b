package main

import (
	"hash/crc32"
	"math"
	"math/rand/v2"

	"github.com/lbcomm/lbcomm/examples/internal/ops"
	"github.com/lbcomm/lbcomm/grid"
	"github.com/lbcomm/lbcomm/matrix"
	"github.com/lbcomm/lbcomm/trainer/optim"
)

const weightDecay = 0.1

// An axis is a dimension of the model, and how the tensor-parallel ranks divide it.
type axis struct {
	length int
	dealt  matrix.Axis
}

// whole is an axis that every rank has all of.
func whole(length int) axis { return axis{length, matrix.Star} }

// split is an axis that the ranks take in turn, so many indices at a time.
func split(length, block int) axis { return axis{length, matrix.VC.Block(block)} }

type parameter[F ops.Float] struct{ value, grad *matrix.Dist[F] }

// A builder makes a model's matrices, on the grid of the tensor-parallel ranks. After an
// error it makes no more.
type builder[F ops.Float] struct {
	ops    ops.Processor[F]
	grid   *grid.Grid
	seed   int
	params []optim.Param[F]
	err    error
}

func (b *builder[F]) matrix(rows, cols axis) (d *matrix.Dist[F]) {
	if b.err == nil {
		d, b.err = matrix.NewDistOn[F](b.ops.Stream(), b.grid, rows.length, cols.length, matrix.Layout{Rows: rows.dealt, Cols: cols.dealt})
	}
	return d
}

func (b *builder[F]) parameter(name string, rows, cols axis, decay float64, initial func(i, j int) F) parameter[F] {
	p := parameter[F]{b.matrix(rows, cols), b.matrix(rows, cols)}
	if b.err == nil {
		b.err = p.value.Fill(initial)
	}
	b.params = append(b.params, optim.Param[F]{Name: name, Value: p.value, Grad: p.grad, WeightDecay: decay})
	return p
}

// weights returns a random matrix. Each element has a seed of its own, so it is the same
// whichever rank holds it.
func (b *builder[F]) weights(name string, rows, cols axis) parameter[F] {
	var source rand.PCG
	random, key := rand.New(&source), uint64(b.seed)<<32^uint64(crc32.ChecksumIEEE([]byte(name)))
	deviation := 0.5 / math.Sqrt(float64(cols.length))
	return b.parameter(name, rows, cols, weightDecay, func(i, j int) F {
		source.Seed(key, uint64(i*cols.length+j))
		return F(deviation * random.NormFloat64())
	})
}

// vector returns a row of equal values, which does not decay.
func (b *builder[F]) vector(name string, cols axis, value F) parameter[F] {
	return b.parameter(name, whole(1), cols, 0, func(int, int) F { return value })
}

// A workspace is matrices with a row for each token of a micro-batch.
type workspace[F ops.Float] struct {
	builder  *builder[F]
	capacity int // in rows
	matrices []*matrix.Dist[F]
}

func (w *workspace[F]) add(cols axis) *matrix.Dist[F] {
	d := w.builder.matrix(whole(w.capacity), cols)
	w.matrices = append(w.matrices, d)
	return d
}

func (w *workspace[F]) resize(rows int) {
	for _, d := range w.matrices {
		_, cols := d.Dims()
		d.Resize(rows, cols)
	}
}
