package progress

import (
	"context"

	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/future"
)

// Start makes a call without waiting. If status is not nil, it is set before the
// result is.
func (g *Group) Start(ctx context.Context, c *Call, status *call.Status) *future.Future {
	e, o := g.e, new(op)
	o.future, o.status = future.New((*request)(o)), status
	e.mu.Lock()
	defer e.leave()
	g.begin(ctx, o, c)
	e.pass()
	if o.done {
		return o.future
	}
	g.noteSite(o)
	if ctx.Done() != nil {
		o.stopCancel = context.AfterFunc(ctx, func() {
			e.mu.Lock()
			defer e.leave()
			g.interrupt(ctx, o)
		})
	}
	return o.future
}

// A request is an op as the driver of its future.
type request op

func (r *request) Drive() {
	e := r.group.e
	e.mu.Lock()
	e.await(context.Background(), (*op)(r))
	err := (*op)(r).err()
	e.leave()
	_ = e.announced(err)
}

func (r *request) Poll() {
	e := r.group.e
	e.mu.Lock()
	e.pass()
	e.leave()
}
