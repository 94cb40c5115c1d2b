package codec

import (
	"math"
	"reflect"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestStoredMapsHaveOneEncoding(t *testing.T) {
	goOn := func() error { return nil }
	v := map[float64]map[string]any{}
	for i := range 20 {
		v[float64(i)] = map[string]any{"a": i, "bc": map[string]any{"x": "", "y": []int{i}}, "": nil}
	}
	s, err := ForStorage(reflect.TypeOf(v))
	require.NoError(t, err)
	encode := func() []byte {
		data, err := s.Encode(reflect.ValueOf(&v).Elem(), goOn)
		require.NoError(t, err)
		return data
	}
	var decoded map[float64]map[string]any
	require.NoError(t, s.Decode(reflect.ValueOf(&decoded).Elem(), encode(), goOn))
	assert.Equal(t, v, decoded)

	v[math.NaN()], v[math.NaN()] = nil, v[0] // keys with the same bytes
	first := encode()
	for range 10 {
		assert.Equal(t, first, encode())
	}
}

func TestSchema(t *testing.T) {
	type tree struct {
		Weights  [2]float32
		Children []*tree
		Notes    map[string]any
		Made     time.Time
		Leaf     bool
	}
	s, err := ForStorage(reflect.TypeFor[tree]())
	require.NoError(t, err)
	assert.Equal(t, "struct{Weights [2]float32; Children []*^3; Notes map[string]any; Made (MarshalBinary UnmarshalBinary); Leaf bool}", s.Schema())
}
