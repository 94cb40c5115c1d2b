package trainer

import (
	"slices"

	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/device"
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/matrix"
	"github.com/lbcomm/lbcomm/trainer/internal/dense"
)

// sizes are the defaults that depend on where the gradients are.
type sizes struct {
	bucketBytes  int
	inPlaceBytes int // from which a gradient travels in place, if it may
}

// Beside a copy, a call costs far more on a device than on the host.
var (
	hostSizes   = sizes{bucketBytes: 1 << 20, inPlaceBytes: 64 << 10}
	deviceSizes = sizes{bucketBytes: 25 << 20, inPlaceBytes: 1 << 20}
)

// A bucket is the gradients that travel in one allreduce.
type bucket[T float] struct {
	gradients []*gradient[T]
	len       int           // in elements
	alone     bool          // it has one gradient, which travels in place unless its rows are padded
	inPlace   bool          // that gradient travels in its own memory
	memory    device.Memory // the bucket's own; none while it has always been inPlace
	missing   int           // gradients that are not yet ready in this step
}

// A gradient is a matrix, and its place in a bucket.
type gradient[T float] struct {
	matrix     *matrix.Dense[T] // a fresh one is nil until its ReadyAt
	index      int              // as registered
	rows, cols int
	bucket     *bucket[T]
	offset     int
	ready      bool
}

// fuse fills buckets from the last gradient to the first, the order in which a backward
// pass finishes them. The result depends on shapes alone, so it is the same on all ranks.
func fuse[T float](grads []*matrix.Dense[T], elementBytes int, limits sizes, inPlace bool) (buckets []*bucket[T]) {
	fused := new(bucket[T]) // it joins the list only when it is full, so that no in-place bucket waits for it
	for index, m := range slices.Backward(grads) {
		rows, cols := m.Dims()
		b := fused
		switch {
		case inPlace && rows*cols*elementBytes >= min(limits.inPlaceBytes, limits.bucketBytes):
			b = &bucket[T]{alone: true, inPlace: !padded(m)}
			buckets = append(buckets, b)
		case fused.len > 0 && (fused.len+rows*cols)*elementBytes > limits.bucketBytes:
			b = new(bucket[T])
			buckets, fused = append(buckets, fused), b
		}
		b.gradients = append(b.gradients, &gradient[T]{index: index, rows: rows, cols: cols, bucket: b, offset: b.len})
		b.len += rows * cols
	}
	if len(fused.gradients) > 0 {
		buckets = append(buckets, fused)
	}
	return buckets
}

// padded reports whether there are gaps between the rows of m.
func padded[T float](m *matrix.Dense[T]) bool {
	rows, cols := m.Dims()
	_, stride := m.Ptr()
	return rows > 1 && stride > cols
}

func (b *bucket[T]) reset() {
	b.missing = len(b.gradients)
	for _, g := range b.gradients {
		g.ready = false
	}
}

// allReduce returns the call that averages the bucket, whose elements have type wire.
func (b *bucket[T]) allReduce(space device.Space, wire elem.Type) (device.Call, error) {
	memory := b.memory
	if b.inPlace {
		own, err := b.gradients[0].view()
		if err != nil {
			return device.Call{}, err
		}
		memory = own.Memory
	}
	return device.NewCall(space, call.Spec{Verb: call.AllReduce, Op: elem.Avg, Type: wire}, memory, memory), nil
}

// view returns where the gradient lies. It is looked up for each use, since the program
// may have freed or resized the matrix.
func (g *gradient[T]) view() (device.View, error) {
	if g.matrix == nil {
		return device.View{}, invalid(opSync, "Wait without a ReadyAt of gradient %d; even a rank without samples needs a matrix for the result", g.index)
	}
	v, err := dense.View(g.matrix, g.rows, g.cols)
	if err != nil {
		return v, invalid(opSync, "gradient %d %v", g.index, err)
	}
	return v, nil
}
