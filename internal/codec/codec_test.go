package codec

import (
	"encoding/binary"
	"errors"
	"math"
	"math/big"
	"net"
	"net/netip"
	"reflect"
	"runtime"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gonum.org/v1/gonum/mat"
	"pgregory.net/rapid"

	"github.com/lbcomm/lbcomm/internal/elem"
)

func never() error { return nil }

func encode[V any](v V) ([]byte, error) {
	c, err := For[V]()
	if err != nil {
		return nil, err
	}
	return c.Append(nil, &v, never)
}

func decode[V any](data []byte) (V, error) {
	c, err := For[V]()
	if err != nil {
		var zero V
		return zero, err
	}
	return c.Decode(data, never)
}

func roundTrip[V any](t require.TestingT, v V) V {
	data, err := encode(v)
	require.NoError(t, err)
	got, err := decode[V](data)
	require.NoError(t, err)
	return got
}

func survives[V any](t require.TestingT, v V) { assert.Equal(t, v, roundTrip(t, v)) }

func refusal[V any](v V) error {
	_, err := encode(v)
	return err
}

type (
	list struct {
		Value int
		Next  *list
	}
	tree    struct{ Kids []branch }
	branch  struct{ Tree tree }
	nest    []nest
	base    struct{ ID int }
	derived struct {
		base
		_    int
		none struct{}
		Name string
	}
	stamped struct {
		time.Time
		Note string
	}
	secret    struct{ text string }
	wrapped   struct{ secret }
	textOnly  struct{ n int }
	rounded   struct{ X float64 }
	unwilling struct{ N int }
	// A boxed marshals a number's bits, and so says nothing of its type.
	boxed[T any] struct{ x T }
)

var errUnwilling = errors.New("unwilling")

func (s secret) MarshalBinary() ([]byte, error)     { return []byte(s.text), nil }
func (s *secret) UnmarshalBinary(data []byte) error { s.text = string(data); return nil }
func (x textOnly) MarshalText() ([]byte, error)     { return []byte(strconv.Itoa(x.n)), nil }
func (x *textOnly) UnmarshalText(data []byte) (err error) {
	x.n, err = strconv.Atoi(string(data))
	return err
}
func (rounded) MarshalText() ([]byte, error)     { return []byte("about 1"), nil }
func (r *rounded) UnmarshalText([]byte) error    { r.X = 1; return nil }
func (unwilling) MarshalBinary() ([]byte, error) { return nil, errUnwilling }
func (*unwilling) UnmarshalBinary([]byte) error  { return errUnwilling }

func (b boxed[T]) MarshalBinary() ([]byte, error) {
	return binary.Append(nil, binary.LittleEndian, b.x)
}
func (b *boxed[T]) UnmarshalBinary(data []byte) error {
	_, err := binary.Decode(data, binary.LittleEndian, &b.x)
	return err
}

func TestValuesSurvive(t *testing.T) {
	survives(t, true)
	survives(t, "\xffnot UTF-8")
	survives(t, time.Minute)
	survives(t, [3]complex64{1i, 2, 3})
	survives(t, [2][]bool{{true, false}, nil})
	survives(t, struct{}{})
	survives(t, make([]struct{}, 5))
	survives(t, map[struct{}]struct{}{{}: {}})
	survives(t, &list{1, &list{0, nil}})
	survives(t, tree{[]branch{{tree{[]branch{}}}, {}}})
	survives(t, derived{base: base{7}, Name: "x", none: struct{}{}})
	survives(t, map[[2]int]*string{{1, 2}: new(""), {3, 4}: nil})
	survives(t, map[string]any{"lr": 0.1, "sizes": []int{3}, "none": nil, "more": []any{"a", map[string]any{}}})
	survives[any](t, nil)
}

func TestNilAndEmptyStayApart(t *testing.T) {
	type all struct {
		Slice []int
		Bytes []byte
		Map   map[int]int
		Ptr   *int
	}
	assert.Equal(t, all{}, roundTrip(t, all{}))
	got := roundTrip(t, all{[]int{}, []byte{}, map[int]int{}, new(0)})
	assert.True(t, got.Slice != nil && got.Bytes != nil && got.Map != nil && got.Ptr != nil)
}

func TestFloatsKeepTheirBits(t *testing.T) {
	const signallingNaN, negativeZero = 0x7f800001, 0x80000000
	for _, bits := range []uint32{signallingNaN, negativeZero} {
		got := roundTrip(t, struct{ X float32 }{math.Float32frombits(bits)})
		assert.Equal(t, bits, math.Float32bits(got.X))
	}
	assert.True(t, math.Signbit(roundTrip(t, boxed[float64]{math.Copysign(0, -1)}).x))
	assert.Len(t, roundTrip(t, map[float64]int{math.NaN(): 1, math.NaN(): 2}), 2)
}

func TestMarshalers(t *testing.T) {
	noon := time.Date(2020, 1, 2, 12, 0, 0, 5, time.UTC)
	survives(t, noon)
	survives(t, new(big.Int).Lsh(big.NewInt(-3), 200))
	survives(t, netip.MustParseAddr("2001:db8::1"))
	survives(t, mat.NewDense(2, 1, []float64{1, 2}))
	survives(t, mat.Dense{})
	survives(t, map[secret]textOnly{{"a"}: {4}})
	survives(t, wrapped{secret{"embedded"}})
	survives(t, stamped{noon, "not covered by the promoted methods"})
	survives(t, rounded{1.25})
	survives(t, net.IP{192, 0, 2, 1})
}

func TestRandomValuesSurvive(t *testing.T) {
	type record struct {
		Flag   bool
		Name   string
		Grid   [][2]int16
		Index  map[string][]uint64
		Parent *struct{ Tags map[int8]*string }
	}
	rapid.Check(t, func(t *rapid.T) { survives(t, rapid.Make[record]().Draw(t, "record")) })
}

func TestSizes(t *testing.T) {
	size := func(data []byte, err error) int {
		require.NoError(t, err)
		return len(data)
	}
	assert.Equal(t, 8+5, size(encode("hello")))
	assert.Equal(t, 8+3*4, size(encode([]float32{1, 2, 3})))

	padded, err := For[struct {
		A bool
		B [2]float64
	}]()
	require.NoError(t, err)
	n, fixed := padded.FixedSize()
	assert.True(t, fixed)
	assert.Equal(t, 17, n)
}

func TestSignatureTellsNamesakesApart(t *testing.T) {
	var first, second []reflect.Type
	add := func(types *[]reflect.Type, values ...any) {
		for _, v := range values {
			*types = append(*types, reflect.TypeOf(v))
		}
	}
	{
		type (
			id     int32
			fields struct{ A, B int }
			labels []int32
			grid   [2][3]int
			index  map[int64]bool
			target *uint8
			shape  []int
			deep   struct{ IDs []id }
			half   struct{ Bits elem.Float16Bits }
		)
		add(&first, fields{}, labels{}, grid{}, index{}, target(nil), shape{}, deep{}, []half{}, []id{}, map[id]id{})
		add(&first, secret{})
	}
	{
		type (
			id     float32
			fields struct{ B, A int }
			labels []float32
			grid   [3][2]int
			index  map[float64]bool
			target *int8
			shape  map[int]struct{}
			deep   struct{ IDs []id }
			half   struct{ Bits elem.BFloat16Bits }
			secret struct{ text string } //nolint:unused // it is the other secret without the marshaler
		)
		add(&second, fields{}, labels{}, grid{}, index{}, target(nil), shape{}, deep{}, []half{}, []id{}, map[id]id{})
		add(&second, secret{})
	}
	for i, a := range first {
		require.Equal(t, a.String(), second[i].String())
		assert.Contains(t, signature(a), a.String())
		assert.NotEqual(t, signature(a), signature(second[i]))
	}
	assert.Equal(t, "map[string][]float32", signature(reflect.TypeFor[map[string][]float32]()))
}

// Each program of a job may declare the type for itself.
func TestSignatureIsEqualForEqualDeclarations(t *testing.T) {
	type model struct{ Next []*model }
	first := signature(reflect.TypeFor[model]())
	{
		type model struct{ Next []*model }
		assert.Equal(t, first, signature(reflect.TypeFor[model]()))
	}
}

type fork struct{ L, R *fork }

// forks returns a value of few nodes whose encoding has 2^levels.
func forks(levels int) (root *fork) {
	for range levels {
		root = &fork{root, root}
	}
	return root
}

func TestStopEndsEncodingAndDecoding(t *testing.T) {
	c, err := For[*fork]()
	require.NoError(t, err)
	data := must(encode(forks(14)))
	require.Len(t, data, 1<<15-1)
	for name, work := range map[string]func(Stop) error{
		"encode": func(stop Stop) error { _, err := c.Append(nil, new(forks(24)), stop); return err },
		"decode": func(stop Stop) error { _, err := c.Decode(data, stop); return err },
	} {
		for _, patience := range []int{0, 40} { // within the dry run, and after it
			asked := 0
			assert.ErrorIs(t, work(func() error {
				if asked++; asked > patience {
					return errUnwilling
				}
				return nil
			}), errUnwilling, name)
			assert.Equal(t, patience+1, asked, name)
		}
	}
}

func TestSharedPartsAreMeasuredOnce(t *testing.T) {
	c, err := For[*fork]()
	require.NoError(t, err)
	asked := 0
	_, err = c.Append(nil, new(forks(200)), func() error { asked++; return nil })
	assert.ErrorIs(t, err, errTooLarge)
	assert.Less(t, asked, 100)
}

func chain(links int) (head *list) {
	for range links {
		head = &list{Next: head}
	}
	return head
}

func TestRefusalsNameThePart(t *testing.T) {
	type layer struct{ Size, cache int }
	type model struct{ Layers []layer }
	type hooks struct{ OnStep map[string]func() }
	type noted struct {
		time.Time
		note string
	}
	ring := &list{}
	ring.Next = &list{Next: ring}
	loop := nest{nil}
	loop[0] = loop
	self := map[string]any{}
	self["me"] = self

	for want, err := range map[string]error{
		"codec.model.Layers[].cache is unexported":     refusal(model{[]layer{{cache: 1}}}),
		"codec.noted.note is unexported":               refusal(noted{note: "x"}),
		"codec.hooks.OnStep[] is a func":               refusal(hooks{}),
		".Done is a chan":                              refusal(struct{ Done chan int }{}),
		".Err is an interface with methods":            refusal(struct{ Err error }{}),
		`["k"] is an interface that holds a codec.bas`: refusal(map[string]any{"k": base{}}),
		"*codec.list.Next.Next refers back":            refusal(ring),
		"codec.nest[0] refers back":                    refusal(loop),
		`["me"] refers back`:                           refusal(self),
		".Next… is nested deeper than the 10000":       refusal(chain(maxDepth + 1)),
		"[7] could not be marshalled: unwilling":       refusal(map[int]unwilling{7: {1}}),
	} {
		assert.ErrorContains(t, err, want)
	}
}

func TestSharingIsNoCycle(t *testing.T) {
	shared := &list{Value: 1}
	survives(t, []*list{shared, shared, {Next: shared}})

	prefix := nest{nil, nil}
	prefix[1] = prefix[:1]
	survives(t, prefix)

	_, err := decode[*list](must(encode(chain(maxDepth))))
	assert.NoError(t, err)
}

func must(data []byte, err error) []byte {
	if err != nil {
		panic(err)
	}
	return data
}

func allocated(f func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestLargeValueIsRefusedBeforeAllocating(t *testing.T) {
	block := make([]byte, 1<<20)
	blocks := make([][]byte, MaxSize/len(block))
	for i := range blocks {
		blocks[i] = block
	}
	assert.Less(t, allocated(func() { assert.ErrorIs(t, refusal(blocks), errTooLarge) }), uint64(1<<20))

	_, err := For[*[MaxSize + 1]byte]()
	assert.ErrorIs(t, err, errTooLarge)
}

func TestNestedLengthsCannotPromiseTheSameBytes(t *testing.T) {
	const levels = 4096
	var data []byte
	for left := levels - 1; left >= 0; left-- {
		data = binary.LittleEndian.AppendUint64(data, uint64(left))
	}
	assert.Less(t, allocated(func() {
		_, err := decode[nest](data)
		assert.ErrorIs(t, err, errCorrupt)
	}), uint64(8*len(data)))
}

// sample has one of everything that the decoder knows.
type sample struct {
	Flag   bool
	Text   string
	Array  [2]struct{ A, B bool }
	Floats []float32
	Empty  []struct{}
	Nest   nest
	List   *list
	Keys   map[any]int8
	Unit   map[struct{}]struct{}
	Any    any
	Secret []secret
}

var fullSample = sample{
	Flag: true, Text: "text", Floats: []float32{1, 2}, Empty: make([]struct{}, 3), Nest: nest{{}, {nil}},
	List: chain(3), Keys: map[any]int8{"a": 1, 2: 2}, Unit: map[struct{}]struct{}{{}: {}},
	Any: map[string]any{"k": []any{1.5, []string{"s"}}}, Secret: []secret{{"s"}, {}},
}

func TestWrongLengthIsRefused(t *testing.T) {
	data := must(encode(fullSample))
	for n := range data {
		_, err := decode[sample](data[:n])
		require.ErrorIs(t, err, errCorrupt, "first %d bytes", n)
	}
	_, err := decode[sample](append(data, 0))
	assert.ErrorIs(t, err, errCorrupt)
}

func FuzzDecode(f *testing.F) {
	f.Add(must(encode(sample{})))
	f.Add(must(encode(fullSample)))
	f.Fuzz(func(t *testing.T, data []byte) {
		v, err := decode[sample](data)
		if err != nil {
			return
		}
		// Maps have no order, so only the length is certain to come back.
		again, err := encode(v)
		require.NoError(t, err)
		require.Len(t, again, len(data))
	})
}
