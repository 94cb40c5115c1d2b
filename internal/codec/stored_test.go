package codec

import (
	"math"
	"reflect"
	"strings"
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

// Checkpoints hold these numbers and names, so none of them may change.
func TestStoredTypesKeepTheirCodes(t *testing.T) {
	var codes []string
	for _, n := range dynamic {
		codes = append(codes, n.typ.String()+"="+schema(n, nil))
	}
	var want []string
	for _, basic := range strings.Fields("bool=bool string=string int=int64 int8=int8 int16=int16 int32=int32 int64=int64 " +
		"uint=uint64 uint8=uint8 uint16=uint16 uint32=uint32 uint64=uint64 float32=float32 float64=float64 complex64=complex64 complex128=complex128") {
		want = append(want, basic, "[]"+strings.Replace(basic, "=", "=[]", 1))
	}
	assert.Equal(t, append(want, "[]interface {}=[]any", "map[string]interface {}=map[string]any"), codes)
}
