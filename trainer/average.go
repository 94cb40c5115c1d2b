package trainer

import (
	"context"

	"github.com/lbcomm/lbcomm/async"
	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/matrix"
)

// Average replaces each parameter by its mean over the ranks of c. On a Manager's
// InterTrainer that averages the trainers' models, whether a rank holds all of
// one or a part. To weight the models, or to fuse many small parameters, give
// them to a [Synchronizer] instead.
func Average[T float32 | float64](ctx context.Context, c *engine.Comm, params []*matrix.Dense[T]) error {
	// A rank with fewer parameters would return early, and leave the others waiting.
	if err := c.Agree(ctx, "average", matrix.Propose("params", params)); err != nil {
		return err
	}
	if _, _, tied := matrix.FindOverlap(params); tied { // then no two may be under way at once
		for _, p := range params {
			if err := matrix.AllReduce(ctx, c, p, engine.Avg); err != nil {
				return err
			}
		}
		return nil
	}
	requests := make([]*async.Request, len(params))
	for i, p := range params {
		requests[i] = matrix.IAllReduce(ctx, c, p, engine.Avg)
	}
	return async.WaitAll(requests...)
}
