package nn

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/examples/internal/fashion"
)

func TestGradientsMatchFiniteDifferences(t *testing.T) {
	train, _, err := fashion.Load("")
	require.NoError(t, err)
	checkGradients(t, New(1, 7, 6), train.Slice(0, 5), 3)
}

func checkGradients(t *testing.T, net *Net, batch fashion.Set, depth int) {
	net.Forward(batch)
	var layers []*Layer
	for layer := range net.Backward() {
		layers = append(layers, layer)
	}
	require.Len(t, layers, depth)

	for k, layer := range layers {
		rows, cols := layer.Weights.Dims()
		checked := 0
		for _, i := range []int{0, rows / 2, rows - 2, rows - 1} { // the last row is the bias
			for j := range cols {
				const h = 1e-3
				w := layer.Weights.At(i, j)
				lossAt := func(w float32) (loss float64, active []bool) {
					layer.Weights.Set(i, j, w)
					score, err := net.Evaluate(t.Context(), batch)
					require.NoError(t, err)
					return score.Loss(), activeRectifiers(net)
				}
				above, activeAbove := lossAt(w + h)
				below, activeBelow := lossAt(w - h)
				layer.Weights.Set(i, j, w)
				if slices.Equal(activeAbove, activeBelow) { // across a kink, the difference is no derivative
					assert.InDelta(t, (above-below)/(2*h), layer.Grad.At(i, j), 5e-4)
					checked++
				}
			}
		}
		assert.GreaterOrEqual(t, checked, 2*cols, "layer %d from the end", k)
	}
}

func activeRectifiers(net *Net) (active []bool) {
	for _, l := range net.Layers[1:] {
		for _, x := range flat(l.source) {
			active = append(active, x > 0)
		}
	}
	return active
}

func TestEvaluateCountsEachImageOnce(t *testing.T) {
	_, test, err := fashion.Load("")
	require.NoError(t, err)
	net := New(1, 4)
	for _, n := range []int{0, 1, 251} {
		net.Forward(test.Slice(0, 3))
		score, err := net.Evaluate(t.Context(), test.Slice(0, n))
		require.NoError(t, err)
		assert.Equal(t, n, score.Samples)
	}
}
