package kfac

import (
	"cmp"
	"context"
	"math"

	"github.com/lbcomm/lbcomm/matrix"
)

// records collects this rank's samples during a step's passes.
//
// A record is one sample as it enters the factors. For each layer it has the sample's rows of
// inputs, each with a one if there is a bias, and then its rows of errors. For a normalization
// layer it has the sample's gradient, and then what rounding took from that, since an ill-conditioned
// factor would amplify it. A record ends with the number of samples in its micro-batch, which
// turns those errors into the gradient of the sample's own loss.
type records[T float] struct {
	model     model[T]
	mem       *memory
	use       use
	data      buffer[T] // a row for each record
	count     int
	positions []int // of each layer; 0 while there are no samples
	flaw      flaw
	added     bool // Add was called in this step

	staged                    buffer[T]
	products, errors, widened buffer[float64] // of a normalization layer
}

// use says what becomes of the samples of the passes at hand.
type use int

const (
	outsidePasses use = iota
	ignore
	inspect // look for flaws, where the secondary grid has samples of its own
	keep
)

// maxSize bounds the norm of samples, so that no sum of their squares overflows.
const maxSize = 1e140

func (r *records[T]) begin(u use) {
	r.use, r.count, r.flaw, r.added = u, 0, 0, false
	clear(r.positions)
}

// Add takes the Samples of one micro-batch, for each layer. Passes that have called it, once or
// more, need not return any. It copies what the step needs, so the matrices may be used
// again. Micro-batches may differ in size, but not in Positions. The Errors of each are the
// gradient of the mean loss over that micro-batch alone.
//
// Add is local, unless a layer has Dist: then all ranks of Manager.Trainer call it equally often.
func (p *Preconditioner[T]) Add(ctx context.Context, samples []Samples[T]) (err error) {
	switch p.records.use {
	case outsidePasses:
		return invalid("Add was called outside the passes of a Step")
	case ignore:
		return nil
	case keep:
		temporaries := newMemory(p.mem.stream)
		defer func() { err = cmp.Or(err, temporaries.freeAll()) }()
		if samples, err = p.localize(ctx, temporaries, samples); err != nil {
			return err
		}
	}
	return p.records.add(samples)
}

func (r *records[T]) add(samples []Samples[T]) error {
	n, err := r.check(samples)
	if err != nil {
		if r.use == inspect { // nothing depends on these samples
			return nil
		}
		return err
	}
	r.added = true
	if n == 0 {
		return nil
	}
	for i, s := range samples {
		r.positions[i] = max(s.Positions, 1)
		found, err := r.findFlaw(i, s, n)
		if err != nil {
			return err
		}
		r.flaw = cmp.Or(r.flaw, found)
	}
	if r.use != keep {
		return nil
	}
	return r.append(samples, n)
}

// check returns the number of samples.
func (r *records[T]) check(samples []Samples[T]) (int, error) {
	if len(samples) != len(r.model) {
		return 0, invalid("samples for %d layers; want %d, which may be empty", len(samples), len(r.model))
	}
	n := samples[0].count()
	for i, s := range samples {
		x, e, positions := shapeOf(s.Inputs), shapeOf(s.Errors), max(s.Positions, 1)
		if err := s.checkPositions(x.rows); err != nil {
			return 0, invalid("%s: %v", r.model.label(i), err)
		}
		cols := r.model[i].sampleCols()
		switch rows, in, out := n*positions, cols[inputFactor], cols[errorFactor]; {
		case x.rows > 0 && elsewhere(r.mem.stream, s.Inputs, s.Errors):
			return 0, invalid("%s: the samples are not %s, where the layers are", r.model.label(i), describePlace(r.mem.stream))
		case s.DistInputs != nil || s.DistErrors != nil:
			return 0, invalid("%s: DistInputs and DistErrors are for a layer with Dist", r.model.label(i))
		case max(n, x.rows, e.rows) > 0 && (x != shape{rows, in} || e != shape{rows, out}):
			return 0, invalid("%s: Inputs is %v and Errors %v; want %v and %v, for %d samples with Positions %d",
				r.model.label(i), x, e, shape{rows, in}, shape{rows, out}, n, positions)
		case n > 0 && r.positions[i] != 0 && r.positions[i] != positions:
			return 0, invalid("%s: Positions is %d; want %d, as in the step's earlier micro-batches", r.model.label(i), positions, r.positions[i])
		}
	}
	return n, nil
}

func (r *records[T]) findFlaw(layer int, s Samples[T], n int) (flaw, error) {
	x, errInputs := matrix.LocalNorm(s.Inputs)
	e, errErrors := matrix.LocalNorm(s.Errors)
	if err := cmp.Or(errInputs, errErrors); err != nil {
		return 0, err
	}
	e, limit := float64(n)*e, maxSize
	if math.IsNaN(x) || x > limit {
		return flawOf(layer, inInputs), nil
	}
	if r.model[layer].Normalization { // its record has sums of products, which this bounds
		e *= max(x, math.Sqrt(float64(r.positions[layer])))
		if !isDouble[T]() {
			limit = math.MaxFloat32 / 2
		}
	}
	if math.IsNaN(e) || e > limit {
		return flawOf(layer, inErrors), nil
	}
	return 0, nil
}

// all returns the records, given the positions of all ranks' samples.
func (r *records[T]) all(positions []int) (*matrix.Dense[T], error) {
	return r.data.get(r.mem, shape{r.count, r.model.recordLen(positions)})
}

func (r *records[T]) append(samples []Samples[T], n int) error {
	all, err := r.data.extend(r.mem, r.count, shape{r.count + n, r.model.recordLen(r.positions)})
	if err != nil {
		return err
	}
	added, col := rowsOf(all, r.count, r.count+n), 0
	take := func(cols int) *matrix.Dense[T] {
		col += cols
		return colsOf(added, col-cols, col)
	}
	for i, s := range samples {
		l, orders := r.model[i], r.model[i].orders()
		if l.Normalization {
			err = cmp.Or(err, r.setGradients(take(2*orders[errorFactor]), s))
		} else {
			err = cmp.Or(err, r.setRows(take(r.positions[i]*orders[inputFactor]), s.Inputs), r.setRows(take(r.positions[i]*orders[errorFactor]), s.Errors))
		}
	}
	r.count += n
	return cmp.Or(err, matrix.Fill(take(1), T(n)))
}

// setRows lays the rows of each sample in src side by side in a row of dst. If there is room, each ends with a one.
func (r *records[T]) setRows(dst, src *matrix.Dense[T]) (err error) {
	to, from := shapeOf(dst), shapeOf(src)
	if _, stride := src.Ptr(); to.len() == from.len() && stride == from.cols {
		return matrix.Convert(dst, src.Reshape(to.rows, to.cols))
	}
	rows := dst
	if to.rows != from.rows {
		if rows, err = r.staged.get(r.mem, shape{from.rows, to.len() / from.rows}); err != nil {
			return err
		}
	}
	err = cmp.Or(matrix.Convert(colsOf(rows, 0, from.cols), src), matrix.Fill(colsOf(rows, from.cols, shapeOf(rows).cols), 1))
	if err != nil || rows == dst {
		return err
	}
	return matrix.Convert(dst, rows.Reshape(to.rows, to.cols))
}

// setGradients sets each row of dst to a sample's gradient in a normalization layer, followed by its remainder.
func (r *records[T]) setGradients(dst *matrix.Dense[T], s Samples[T]) error {
	products, errInputs := copyTo(&r.products, r.mem, s.Inputs)
	errs, errErrors := copyTo(&r.errors, r.mem, s.Errors)
	if err := cmp.Or(errInputs, errErrors); err != nil {
		return err
	}
	n, order, channels := shapeOf(dst).rows, shapeOf(dst).cols/2, shapeOf(errs).cols
	err := matrix.MulElem(products, products, errs)
	for i, terms := range []*matrix.Dense[float64]{products, errs}[:order/channels] {
		terms = terms.Reshape(n, lenOf(terms)/n)
		rounded, remainder := colsOf(dst, i*channels, (i+1)*channels), colsOf(dst, order+i*channels, order+(i+1)*channels)
		err = cmp.Or(err, sumSideBySide(terms, channels), r.splitRounding(rounded, remainder, colsOf(terms, 0, channels)))
	}
	return err
}

// sumSideBySide takes m for matrices of so many columns, side by side, and leaves their sum in the first.
func sumSideBySide(m *matrix.Dense[float64], cols int) (err error) {
	for n := shapeOf(m).cols / cols; n > 1; n -= n / 2 {
		first := colsOf(m, 0, n/2*cols)
		err = cmp.Or(err, matrix.AddScaled(first, first, 1, colsOf(m, (n-n/2)*cols, n*cols)))
	}
	return err
}

// splitRounding sets rounded and remainder to two terms whose sum is exact, which it overwrites.
func (r *records[T]) splitRounding(rounded, remainder *matrix.Dense[T], exact *matrix.Dense[float64]) error {
	if err := matrix.Convert(rounded, exact); err != nil {
		return err
	}
	widened, err := copyTo(&r.widened, r.mem, rounded)
	if err != nil {
		return err
	}
	return cmp.Or(matrix.AddScaled(exact, exact, -1, widened), matrix.Convert(remainder, exact))
}

// rowsPerRecord returns how many rows a record has for each of the layer's factors.
func (l Layer[T]) rowsPerRecord(positions int) int {
	if l.Normalization {
		return 2
	}
	return max(positions, 1)
}

func (m model[T]) recordLen(positions []int) int {
	n := 1
	for i, l := range m {
		n += l.rowsPerRecord(positions[i]) * (l.orders()[inputFactor] + l.orders()[errorFactor])
	}
	return n
}
