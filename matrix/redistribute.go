package matrix

import (
	"context"
	"errors"
	"fmt"

	"github.com/lbcomm/lbcomm/async"
	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/call"
)

// Redistribute copies src to dst, which has its dimensions and any layout. They
// are on one grid, or on two that were made from one communicator.
//
// A rank receives just the elements that it lacks, each once. Where several ranks
// hold an element, they share the sending, and must hold the same value.
func Redistribute[T engine.Number](ctx context.Context, dst, src *Dist[T]) error {
	return redistribution(dst, src).run(ctx)
}

// IRedistribute starts a [Redistribute].
func IRedistribute[T engine.Number](ctx context.Context, dst, src *Dist[T]) *async.Request {
	return redistribution(dst, src).start(ctx)
}

var redistributeSpec = call.Spec{Verb: call.AllToAllV, Name: "redistribute"}

func redistribution[T engine.Number](dstMatrix, srcMatrix *Dist[T]) *job {
	j := newJob(redistributeSpec, dstMatrix, srcMatrix)
	if j.bad != nil {
		return j
	}
	dst, src, same := j.operands[0], j.operands[1], dstMatrix == srcMatrix
	if dst.rows != src.rows || dst.cols != src.cols {
		j.reject(fmt.Errorf("dst is %d×%d and src %d×%d; they must be alike", dst.rows, dst.cols, src.rows, src.cols))
	}
	if !same && dst.local.Overlaps(src.local.View) {
		j.reject(errors.New("dst and src overlap"))
	}
	j.spec.Detail = fmt.Sprintf("%s to %s, %s", j.summary(1), j.summary(0), placeOf(j.space))
	j.work = func(ctx context.Context, x *exchanger) error {
		if same {
			return nil
		}
		routes := newRoutes(dst.distribution, src.distribution, false, x.rank, x.size)
		return x.move(ctx, routes, dst.local, src.local, whole(src.rows, src.cols), 0)
	}
	return j
}
