package matrix_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/matrix"
)

func TestLocalNormKeepsItsRange(t *testing.T) {
	for _, unit := range []float64{0, 1, 0x1p1000, 0x1p-1060, math.Inf(1)} {
		view := matrix.NewDense(2, 2, []float64{3 * unit, math.NaN(), -4 * unit, math.NaN()}).Slice(0, 2, 0, 1)
		norm, err := matrix.LocalNorm(view)
		require.NoError(t, err)
		assert.Equal(t, 5*unit, norm)
	}
	norm, err := matrix.LocalNorm(matrix.NewDense(1, 2, []float32{0x3p120, 0x4p120}))
	require.NoError(t, err)
	assert.Equal(t, 0x5p120, norm)
	norm, err = matrix.LocalNorm(matrix.NewDense[float32](3, 0, nil))
	require.NoError(t, err)
	assert.Zero(t, norm)
	_, err = matrix.LocalNorm[float32](nil)
	assert.ErrorIs(t, err, engine.ErrInvalid)
}

func TestMirrorUpper(t *testing.T) {
	data := []float32{1, 2, 7, 0, 3, 7}
	m := matrix.NewDense(2, 3, data)
	assert.ErrorIs(t, matrix.MirrorUpper(m), engine.ErrInvalid)
	require.NoError(t, matrix.MirrorUpper(m.Slice(0, 2, 0, 2)))
	assert.Equal(t, []float32{1, 2, 7, 2, 3, 7}, data)
}
