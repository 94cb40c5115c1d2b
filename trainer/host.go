package trainer

import (
	"context"

	"github.com/lbcomm/lbcomm/async"
	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/kernel/vector"
	"github.com/lbcomm/lbcomm/matrix"
)

// hostBuffer holds gradients of T as elements of W, in memory that the ranks of a
// node reduce without copying.
type hostBuffer[T float, W engine.Number] struct {
	comm   *engine.Comm
	data   []W
	encode func(dst []W, src []T, weight T)
	decode func(dst []T, src []W)
}

func newHostBuffer[T float, W engine.Number](
	c *engine.Comm, b *bucket[T], encode func([]W, []T, T), decode func([]T, []W),
) (buffer[T], error) {
	data, err := engine.Alloc[W](c, b.len)
	if err != nil {
		return nil, err
	}
	for _, s := range b.slots {
		if s.grad.Stream() != nil {
			rows, cols := s.grad.Dims()
			s.twin = matrix.NewDense[T](rows, cols, nil)
		}
	}
	return &hostBuffer[T, W]{c, data, encode, decode}, nil
}

// eachRun calls f on each stretch of the slot's gradient that has no padding, and
// on the same stretch of the buffer.
func (h *hostBuffer[T, W]) eachRun(s *slot[T], f func(grad []T, packed []W)) {
	m := s.grad
	if s.twin != nil {
		m = s.twin
	}
	rows, cols := m.Dims()
	data, stride := m.Raw()
	if stride == cols || rows*cols == 0 {
		rows, cols = 1, rows*cols
	}
	for i := range rows {
		f(data[i*stride:][:cols], h.data[s.offset+i*cols:][:cols])
	}
}

func (h *hostBuffer[T, W]) Pack(ctx context.Context, s *slot[T], weight T) error {
	if weight == 0 {
		h.eachRun(s, func(_ []T, packed []W) { clear(packed) })
		return nil
	}
	if s.twin != nil {
		if err := matrix.Copy(ctx, s.twin, s.grad); err != nil {
			return err
		}
	}
	h.eachRun(s, func(grad []T, packed []W) { h.encode(packed, grad, weight) })
	return nil
}

func (h *hostBuffer[T, W]) Start(ctx context.Context) *async.Request {
	return engine.IAllReduce(ctx, h.comm, h.data, h.data, engine.Avg)
}

func (h *hostBuffer[T, W]) Unpack(ctx context.Context, s *slot[T]) error {
	h.eachRun(s, h.decode)
	if s.twin != nil {
		return matrix.Copy(ctx, s.grad, s.twin)
	}
	return nil
}

func (h *hostBuffer[T, W]) Free() error { return engine.Free(h.comm, h.data) }

func scale[T float](dst, src []T, weight T) { vector.Scale(dst, weight, src) }

func narrow[T float](dst []engine.BFloat16, src []T, weight T) {
	vector.ToBFloat16(elem.Slice[elem.BFloat16Bits](elem.Bytes(dst)), weight, src)
}

func widen[T float](dst []T, src []engine.BFloat16) {
	vector.FromBFloat16(dst, elem.Slice[elem.BFloat16Bits](elem.Bytes(src)))
}
