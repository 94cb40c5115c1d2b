package kfac

import (
	"cmp"
	"context"
	"math"
	"slices"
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
	use       use
	data      []T
	count     int
	positions []int // of each layer; 0 while there are no samples
	flaw      flaw
	added     bool // Add was called in this step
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
	r.use, r.data, r.count, r.flaw, r.added = u, r.data[:0], 0, 0, false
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
		if samples, err = p.localize(ctx, samples); err != nil {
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
		r.flaw = cmp.Or(r.flaw, r.findFlaw(i, s, n))
	}
	if r.use == keep {
		r.append(samples, n)
	}
	return nil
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
		case onDevice(s.Inputs, s.Errors):
			return 0, invalid("%s: the samples are on a device; want host matrices", r.model.label(i))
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

func (r *records[T]) findFlaw(layer int, s Samples[T], n int) flaw {
	x, e, limit := norm(s.Inputs), float64(n)*norm(s.Errors), maxSize
	if math.IsNaN(x) || x > limit {
		return flawOf(layer, inInputs)
	}
	if r.model[layer].Normalization { // its record has sums of products, which this bounds
		e *= max(x, math.Sqrt(float64(r.positions[layer])))
		if !isDouble[T]() {
			limit = math.MaxFloat32 / 2
		}
	}
	if math.IsNaN(e) || e > limit {
		return flawOf(layer, inErrors)
	}
	return 0
}

func (r *records[T]) append(samples []Samples[T], n int) {
	dst := slices.Grow(r.data, n*r.model.recordLen(r.positions))
	for k := range n {
		for i, s := range samples {
			l, from, to := r.model[i], k*r.positions[i], (k+1)*r.positions[i]
			if l.Normalization {
				dst = appendGradient(dst, l, s, from, to)
				continue
			}
			for j := from; j < to; j++ {
				dst = append(dst, row(s.Inputs, j)...)
				if l.Bias != nil {
					dst = append(dst, 1)
				}
			}
			for j := from; j < to; j++ {
				dst = append(dst, row(s.Errors, j)...)
			}
		}
		dst = append(dst, T(n))
	}
	r.data, r.count = dst, r.count+n
}

// appendGradient appends the gradient of a normalization layer on rows from to to−1.
func appendGradient[T float](dst []T, l Layer[T], s Samples[T], from, to int) []T {
	channels := shapeOf(l.Weights).cols
	sums := make([]float64, 2*channels)
	for j := from; j < to; j++ {
		inputs := row(s.Inputs, j)
		for c, e := range row(s.Errors, j) {
			sums[c] += float64(inputs[c]) * float64(e)
			sums[channels+c] += float64(e)
		}
	}
	sums = sums[:l.gradShape().cols]
	for _, sum := range sums {
		dst = append(dst, T(sum))
	}
	for _, sum := range sums {
		dst = append(dst, T(sum-float64(T(sum))))
	}
	return dst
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
