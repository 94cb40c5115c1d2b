package nn

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/examples/internal/fashion"
)

func TestGradientsMatchFiniteDifferences(t *testing.T) {
	train, _, err := fashion.Load("")
	require.NoError(t, err)
	batch, net := train.Slice(0, 5), New(1, 7, 6)
	net.Forward(batch)
	var layers []*Layer
	for layer := range net.Backward() {
		layers = append(layers, layer)
	}
	require.Len(t, layers, 3)

	for _, layer := range layers {
		rows, cols := layer.Weights.Dims()
		for _, i := range []int{rows / 2, rows - 1} { // the last row is the bias
			for j := range cols {
				const h = 1e-3
				w := layer.Weights.At(i, j)
				lossAt := func(w float32) float64 {
					layer.Weights.Set(i, j, w)
					score, err := net.Evaluate(t.Context(), batch)
					require.NoError(t, err)
					return score.Loss()
				}
				assert.InDelta(t, (lossAt(w+h)-lossAt(w-h))/(2*h), layer.Grad.At(i, j), 5e-4)
				layer.Weights.Set(i, j, w)
			}
		}
	}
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
