//go:build linux

package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The loss is homogeneous of degree 2 in each layer's weights, so by Euler's theorem their
// product with its gradient is twice the loss.
func TestPassesComputeTheGradient(t *testing.T) {
	const rows = 7
	p := newPerceptron(rows, 20, 30, 30, 4)
	require.NoError(t, p.passes(func(*dense) error { return nil }))
	dot := func(a, b *dense) (sum float64) {
		for i, x := range elements(a) {
			sum += float64(x * elements(b)[i])
		}
		return sum
	}
	loss := dot(p.values[3], p.values[3]) / rows
	for i, w := range p.weights {
		assert.InEpsilon(t, 2*loss, dot(w, p.grads[i]), 1e-4)
	}
	assert.Contains(t, elements(p.values[1]), float32(0), "the rectifier should cut something off")
}
