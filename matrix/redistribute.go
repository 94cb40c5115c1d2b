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
	ms, space, err := distributed(dst, src)
	if err == nil && dst != src {
		err = checkRedistribution(ms[0], ms[1])
	}
	if err != nil {
		return dist.Refusal(dist.RedistributeOp, err, ms...)
	}
	return dist.Redistribution(space, ms[0], ms[1])
}

func checkRedistribution(dst, src dist.Matrix) error {
	if dst.Rows != src.Rows || dst.Cols != src.Cols {
		return fmt.Errorf("dst is %d×%d and src %d×%d; they must be alike", dst.Rows, dst.Cols, src.Rows, src.Cols)
	}
	if dst.Local.Overlaps(src.Local) {
		return errors.New("dst and src overlap")
	}
	return nil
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
