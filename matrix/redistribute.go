package matrix

import (
	"context"
	"errors"
	"fmt"

	"gonum.org/v1/gonum/mat"

	"github.com/lbcomm/lbcomm/async"
	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/dist"
)

// Redistribute copies src to dst, which has its dimensions and any layout. They
// are on one grid, or on two that were made from one communicator.
//
// A rank receives just the elements that it lacks, each once. Where several ranks
// hold an element, they share the sending, and must hold the same value.
func Redistribute[T engine.Number](ctx context.Context, dst, src *Dist[T]) error {
	return redistribution(dst, src).Run(ctx)
}

// IRedistribute starts a [Redistribute].
func IRedistribute[T engine.Number](ctx context.Context, dst, src *Dist[T]) *async.Request {
	return redistribution(dst, src).Start(ctx)
}

func redistribution[T engine.Number](dst, src *Dist[T]) *dist.Call {
	ms, space, err := distributed(make([]dist.Matrix, 0, 2), dst, src)
	if err == nil && dst != src {
		err = checkAssignment(ms[0], ms[1], "src")
	}
	if err != nil {
		return dist.Refusal(dist.RedistributeOp, err, ms...)
	}
	return dist.Redistribution(space, ms[0], ms[1])
}

// checkAssignment refuses a source, which errors call name, that cannot be copied to dst.
func checkAssignment(dst, src dist.Matrix, name string) error {
	if dst.Rows != src.Rows || dst.Cols != src.Cols {
		return fmt.Errorf("dst is %d×%d and %s %d×%d; they must be alike", dst.Rows, dst.Cols, name, src.Rows, src.Cols)
	}
	if dst.Local.Overlaps(src.Local) {
		return fmt.Errorf("dst and %s overlap", name)
	}
	return nil
}

// Transpose sets dst to the transpose of src, which it must not overlap. Their layouts and
// grids may differ as in [Redistribute]. If dst's layout is src's with the axes swapped,
// nothing is communicated. Complex elements are not conjugated.
func Transpose[T engine.Number](ctx context.Context, dst, src *Dist[T]) error {
	ms, space, err := distributed(make([]dist.Matrix, 0, 2), dst, src)
	switch {
	case err != nil:
	case dst.rows != src.cols || dst.cols != src.rows:
		err = fmt.Errorf("dst is %d×%d and src %d×%d; dst must be %[4]d×%[3]d", dst.rows, dst.cols, src.rows, src.cols)
	case dst == src || ms[0].Local.Overlaps(ms[1].Local):
		err = errors.New("dst and src overlap; transpose into another matrix")
	}
	if err != nil {
		return dist.Refusal(dist.TransposeOp, err, ms...).Run(ctx)
	}
	return dist.Transpose(ctx, space, ms[0], ms[1])
}

// Contract sets dst to the sum of partial's copies. Each of the ranks that its layout gives an
// element, which [Dist.RedundantComm] joins, holds one term of that element. Layouts and grids
// may differ as in [Redistribute]. dst may be partial, which otherwise stays as it is.
//
// The sum keeps the number rules of package engine, and all of dst's copies get the same bits.
func Contract[T engine.Number](ctx context.Context, dst, partial *Dist[T]) error {
	ms, space, err := distributed(make([]dist.Matrix, 0, 2), dst, partial)
	if err == nil && dst != partial {
		err = checkAssignment(ms[0], ms[1], "partial")
	}
	if err != nil {
		return dist.Refusal(dist.ContractOp, err, ms...).Run(ctx)
	}
	return dist.Contract(ctx, space, ms[0], ms[1])
}

// Collect returns all of d to every member of its grid, as a new gonum matrix.
// It returns nil on a viewer, and if d is empty.
func Collect[T float32 | float64](ctx context.Context, d *Dist[T]) (*mat.Dense, error) {
	if d == nil || d.grid == nil {
		return nil, invalid("collect", errNoGrid)
	}
	all, err := NewDistOn[T](d.local.Stream(), d.grid, d.rows, d.cols, Layout{Star, Star})
	if err != nil {
		return nil, dist.Refusal(dist.RedistributeOp, err, d.whole()).Run(ctx)
	}
	defer all.Free() //nolint:errcheck // what could fail here has failed the copy below
	if err := Redistribute(ctx, all, d); err != nil {
		return nil, err
	}
	host := all.Local()
	if host.remote != nil {
		host = NewDense[T](host.rows, host.cols, nil)
		if err := Copy(ctx, host, all); err != nil {
			return nil, err
		}
	}
	wide, ok := any(host).(*Dense[float64])
	if !ok {
		wide = NewDense[float64](host.rows, host.cols, nil)
		for i, v := range host.data {
			wide.data[i] = float64(v)
		}
	}
	return ToGonum(wide), nil
}
