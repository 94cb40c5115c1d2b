package trainer

import (
	"context"

	"gonum.org/v1/gonum/blas"

	"github.com/lbcomm/lbcomm/async"
	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/matrix"
)

// inPlaceBuffer is the memory of a bucket's only gradient, on the host or a device.
type inPlaceBuffer[T float] struct {
	comm *engine.Comm
	grad *matrix.Dense[T]
}

func (b inPlaceBuffer[T]) Pack(_ context.Context, _ *slot[T], weight T) error {
	if weight == 1 {
		return nil
	}
	return weigh(b.grad, weight, b.grad)
}

func (b inPlaceBuffer[T]) Start(ctx context.Context) *async.Request {
	return matrix.IAllReduce(ctx, b.comm, b.grad, engine.Avg)
}

func (inPlaceBuffer[T]) Unpack(context.Context, *slot[T]) error { return nil }

func (inPlaceBuffer[T]) Free() error { return nil }

// weigh sets dst to weight times grad, which a weight of 0 does not read.
func weigh[T float](dst *matrix.Dense[T], weight T, grad *matrix.Dense[T]) error {
	switch rows, cols := dst.Dims(); weight {
	case 0: // a product over no columns is zeros
		return matrix.LocalGemm(blas.NoTrans, blas.NoTrans, 0, dst.Slice(0, rows, 0, 0), dst.Slice(0, 0, 0, cols), 0, dst)
	case 1:
		return matrix.Copy(context.Background(), dst, grad) // which does not wait within one stream
	default:
		return matrix.Scale(dst, weight, grad)
	}
}
