package trainer

import (
	"context"
	"errors"

	"github.com/lbcomm/lbcomm/async"
	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/matrix"
)

// deviceBuffer is one row of device memory, on the gradients' stream. A slot's
// twin is its part of that row.
type deviceBuffer[T float] struct {
	comm *engine.Comm
	row  *matrix.Dense[T]
}

func newDeviceBuffer[T float](c *engine.Comm, b *bucket[T], stream matrix.Stream) (buffer[T], error) {
	row, err := matrix.NewDenseOn[T](stream, 1, b.len)
	if err != nil {
		return nil, err
	}
	for _, s := range b.slots {
		rows, cols := s.grad.Dims()
		start, _ := row.Slice(0, 1, s.offset, s.offset+rows*cols).Ptr()
		if s.twin, err = matrix.WrapDense[T](stream, start, rows, cols, cols); err != nil {
			return nil, errors.Join(err, row.Free())
		}
	}
	return &deviceBuffer[T]{c, row}, nil
}

func (d *deviceBuffer[T]) Pack(_ context.Context, s *slot[T], weight T) error {
	return weigh(s.twin, weight, s.grad)
}

func (d *deviceBuffer[T]) Start(ctx context.Context) *async.Request {
	return matrix.IAllReduce(ctx, d.comm, d.row, engine.Avg)
}

func (d *deviceBuffer[T]) Unpack(ctx context.Context, s *slot[T]) error {
	return matrix.Copy(ctx, s.grad, s.twin)
}

func (d *deviceBuffer[T]) Free() error { return d.row.Free() }
