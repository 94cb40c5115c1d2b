package kfac

import "math"

// inverses is the outcome of a compute step, as it travels: the triangles of all layers.
//
// A true inverse starts with a positive number. In place of that, NaN marks a factor that
// has no inverse, and needsDouble a layer of a float32 model whose triangles are in
// doubles instead. So both reach all ranks in the same transfer as the results.
type inverses[T float] struct {
	packing packing
	data    []T

	doublePacking packing
	doubles       []float64
}

const needsDouble = -1

func (v *inverses[T]) first(layer, f int) T { return v.data[v.packing.layers[layer].starts[f]] }

func (v *inverses[T]) failed(layer, f int) bool { return math.IsNaN(float64(v.first(layer, f))) }

func (v *inverses[T]) isDouble(layer int) bool { return v.first(layer, inputFactor) == needsDouble }

// placeDoubles makes room for the layers that data marks.
func (v *inverses[T]) placeDoubles() {
	v.doublePacking = v.packing.only(v.isDouble)
	v.doubles = resized(v.doubles, v.doublePacking.total)
}
