package matrix_test

import (
	"encoding"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/matrix"
)

func TestMarshalingCopiesShapeAndElements(t *testing.T) {
	whole := tabulate(4, 5, distinct(1))
	for _, m := range []*matrix.Dense[float32]{
		whole, whole.Slice(1, 3, 2, 5), whole.Slice(2, 2, 0, 5), whole.Slice(0, 4, 1, 1), {}, matrix.NewDense[float32](math.MaxInt, 0, nil),
	} {
		old := []float32{7}
		got := matrix.NewDense(1, 1, old)
		require.NoError(t, got.UnmarshalBinary(must(m.MarshalBinary())))
		require.Equal(t, dims(m), dims(got))
		if rows, cols := m.Dims(); cols > 0 {
			assert.Equal(t, tabulate(rows, cols, m.At), got)
		}
		assert.Equal(t, []float32{7}, old)
	}
}

func TestMarshalingRefusals(t *testing.T) {
	data := must(matrix.NewDense(1, 2, []int32{1, 2}).MarshalBinary())
	onDevice := must(matrix.NewDenseOn[int32](newFakeStream(), 0, 2))
	_, marshalErr := onDevice.MarshalBinary()
	for text, err := range map[string]error{
		"a matrix of int32, and this is one of float32": new(matrix.Dense[float32]).UnmarshalBinary(data),
		"7 bytes for a 1×2 matrix of int32":             new(matrix.Dense[int32]).UnmarshalBinary(data[:len(data)-1]),
		"not a matrix":                                  new(matrix.Dense[int32]).UnmarshalBinary(data[1:]),
		"on a device":                                   onDevice.UnmarshalBinary(data),
		"Copy them to a host matrix":                    marshalErr,
	} {
		assert.ErrorIs(t, err, engine.ErrInvalid)
		assert.ErrorContains(t, err, text)
	}
}

// A checkpoint stores a matrix within a value as it marshals itself, so the code of each type is part of that format.
func TestMarshalingKeepsItsTypeCodes(t *testing.T) {
	var codes []byte
	for _, m := range []encoding.BinaryMarshaler{
		new(matrix.Dense[int8]), new(matrix.Dense[int16]), new(matrix.Dense[int32]), new(matrix.Dense[int64]),
		new(matrix.Dense[uint8]), new(matrix.Dense[uint16]), new(matrix.Dense[uint32]), new(matrix.Dense[uint64]),
		new(matrix.Dense[engine.Float16]), new(matrix.Dense[engine.BFloat16]), new(matrix.Dense[float32]), new(matrix.Dense[float64]),
		new(matrix.Dense[complex64]), new(matrix.Dense[complex128]),
	} {
		data, err := m.MarshalBinary()
		require.NoError(t, err)
		codes = append(codes, data[4])
	}
	assert.Equal(t, []byte{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14}, codes)
}

func FuzzUnmarshalBinary(f *testing.F) {
	f.Add(must(matrix.NewDense(2, 1, []int16{1, 2}).MarshalBinary()))
	f.Add(must(matrix.NewDense[int16](3, 0, nil).MarshalBinary()))
	f.Fuzz(func(t *testing.T, data []byte) {
		var m matrix.Dense[int16]
		if m.UnmarshalBinary(data) == nil {
			require.Equal(t, data, must(m.MarshalBinary()))
		}
	})
}
