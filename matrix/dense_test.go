package matrix_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"gonum.org/v1/gonum/mat"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/engine/cuda"
	"github.com/lbcomm/lbcomm/matrix"
)

func TestViewsShareMemory(t *testing.T) {
	data := []int{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}
	view := matrix.NewDense(3, 4, data).Slice(1, 3, 1, 3)
	view.Set(1, 0, -9)
	raw, stride := view.Raw()
	assert.Equal(t, []int{5, 6, 7, 8, -9, 10}, raw)
	assert.Equal(t, 4, stride)
	assert.Equal(t, -9, data[9])
	assert.Equal(t, 10, view.Slice(1, 2, 1, 2).At(0, 0))
	assert.Equal(t, [2]int{0, 2}, dims(view.Slice(2, 2, 0, 2)))
	assert.Equal(t, [2]int{2, 0}, dims(view.Slice(0, 2, 2, 2)))
}

func TestGonumSharesMemory(t *testing.T) {
	original := mat.NewDense(3, 4, nil)
	m := matrix.FromGonum(original.Slice(1, 3, 1, 4).(*mat.Dense))
	m.Set(1, 2, 7)
	matrix.ToGonum(m.Slice(0, 2, 1, 2)).Set(1, 0, 8)
	assert.Equal(t, []float64{0, 0, 8, 7}, original.RawRowView(2))

	assert.Nil(t, matrix.ToGonum(matrix.NewDense[float64](0, 3, nil)))
	assert.Equal(t, [2]int{}, dims(matrix.FromGonum(nil)))
	assert.Equal(t, [2]int{}, dims(matrix.FromGonum(new(mat.Dense))))
}

func TestMisusePanicsAsInGonum(t *testing.T) {
	view := matrix.NewDense[int8](3, 4, nil).Slice(0, 2, 0, 2)
	assert.PanicsWithError(t, "matrix: element (0, 2) of a 2×2 matrix", func() { view.At(0, 2) })
	assert.Panics(t, func() { view.Set(-1, 0, 0) })
	assert.Panics(t, func() { view.Slice(0, 3, 0, 1) })
	assert.Panics(t, func() { view.Slice(1, 0, 0, 1) })
	assert.Panics(t, func() { matrix.NewDense(2, 2, []int{1, 2, 3}) })
	assert.Panics(t, func() { matrix.NewDense[int](-1, -1, nil) })
}

func TestCopyBetweenViewsAndPlaces(t *testing.T) {
	everywhere(t, func(t *testing.T, s site) {
		s.run(t, 1, func(r *rank) {
			m := dense(r, 4, 6, constant[float32](-1))
			left, right := m.Slice(1, 4, 0, 2), m.Slice(0, 3, 3, 5)
			check(matrix.Copy(r.ctx, left, tabulate(5, 5, distinct(1)).Slice(0, 3, 0, 2)))
			check(matrix.Copy(r.ctx, right, left))
			holds(r, right, distinct(1))
			holds(r, m.Slice(0, 4, 2, 3), constant[float32](-1))

			elsewhere := &rank{Comm: r.Comm, ctx: r.ctx, stream: newFakeStream()}
			far := dense(elsewhere, 3, 3, distinct(2)).Slice(0, 3, 0, 2)
			check(matrix.Copy(r.ctx, far, right))
			holds(elsewhere, far, distinct(1))

			r.fails(t, matrix.Copy(r.ctx, left, m.Slice(0, 3, 1, 3)), engine.ErrInvalid, "overlap")
			r.fails(t, matrix.Copy(r.ctx, left, m), engine.ErrInvalid, "dst is 3×2 and src 4×6")
			r.fails(t, matrix.Copy[float32](r.ctx, left, nil), engine.ErrInvalid, "nil")
		})
	})
}

func TestDeviceMatrixLifetime(t *testing.T) {
	onDevices(t, func(t *testing.T, s site) {
		s.run(t, 1, func(r *rank) {
			m := must(matrix.NewDenseOn[float32](r.stream, 3, 4))
			holds(r, m, constant[float32](0))
			assert.Equal(t, r.stream, m.Stream())
			assert.Panics(t, func() { m.At(0, 0) })
			assert.Panics(t, func() { m.Set(0, 0, 1) })
			assert.Panics(t, func() { m.Raw() })

			view := m.Slice(1, 3, 1, 4)
			ptr, stride := view.Ptr()
			wrapped := must(matrix.WrapDense[float32](r.stream, ptr, 2, 3, stride))
			check(matrix.Copy(r.ctx, wrapped, tabulate(2, 3, distinct(1))))
			check(wrapped.Free())
			check(view.Free())
			holds(r, view, distinct(1))

			check(m.Free())
			check(m.Free())
			ptr, _ = view.Ptr()
			assert.Zero(t, ptr)
			r.fails(t, matrix.AllReduce(r.ctx, r.Comm, view, engine.Sum), engine.ErrInvalid, "freed")
		})
	})
}

func TestBadDeviceMatrices(t *testing.T) {
	s := newFakeStream()
	errorOf := func(_ *matrix.Dense[float32], err error) error { return err }
	for text, err := range map[string]error{
		"negative":           errorOf(matrix.NewDenseOn[float32](s, -1, 2)),
		"GiB at most":        errorOf(matrix.NewDenseOn[float32](nil, 1<<30, 1<<30)),
		"Stream is nil":      errorOf(matrix.NewDenseOn[float32]((*cuda.Stream)(nil), 1, 1)),
		"stream is nil":      errorOf(matrix.WrapDense[float32](nil, 64, 1, 1, 1)),
		"stride 2 for 3":     errorOf(matrix.WrapDense[float32](s, 64, 2, 3, 2)),
		"address 0x0":        errorOf(matrix.WrapDense[float32](s, 0, 2, 3, 3)),
		"multiple of 4":      errorOf(matrix.WrapDense[float32](s, 66, 2, 3, 3)),
		"a 2×-3 matrix; dim": errorOf(matrix.WrapDense[float32](s, 64, 2, -3, 3)),
	} {
		assert.ErrorIs(t, err, engine.ErrInvalid, text)
		assert.ErrorContains(t, err, text)
	}
	assert.ErrorIs(t, errorOf(matrix.NewDenseOn[float32](s, 1<<14, 1<<14+1)), errNoRoom)
}
