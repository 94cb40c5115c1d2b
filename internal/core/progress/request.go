package progress

import (
	"context"

	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/core/list"
	"github.com/lbcomm/lbcomm/internal/future"
)

// A request is the part of an op that a non-blocking call adds.
type request struct {
	future *future.Future
	status *call.Status

	// Most requests end within microseconds, and watching a context
	// costs more than they do. So until the rank sleeps or the background looks, the op is
	// only listed in e.unwatched, and whoever waits for it checks ctx.
	ctx          context.Context
	unwatchedAt  int
	stopWatching func() bool
}

// detach returns the request of an op that has been submitted, and gives the op up.
func (o *op) detach(ctx context.Context, status *call.Status) *future.Future {
	e, g := o.e, o.group
	f := e.futures.New()
	if o.done && o.fault == nil {
		if status != nil {
			*status = o.result
		}
		e.recycle(o)
		return f
	}
	f.Start(&o.incomplete)
	o.future, o.status = f, status
	if o.done {
		o.notify()
		return f
	}
	o.site.Record()
	g.meter.EndHead(&o.timing, o.Verb, o.now())
	o.ctx, o.unwatchedAt, e.unwatched = ctx, len(e.unwatched), append(e.unwatched, o)
	if o.Verb.Collective() {
		g.resumeCalls()
	}
	return f
}

func (o *op) completeRequest() {
	e := o.e
	switch {
	case o.stopWatching != nil:
		o.stopWatching()
	case o.ctx != nil:
		e.unwatched[len(e.unwatched)-1].unwatchedAt = o.unwatchedAt
		e.unwatched = list.DropAt(e.unwatched, o.unwatchedAt)
	}
	if o.status != nil && o.fault == nil {
		*o.status = o.result
	}
	o.future.Complete(o.err())
	o.request = request{}
	o.site.Forget()
	if o.waiters == 0 {
		e.recycle(o)
	}
}

// watchContexts has the end of its context interrupt each request from now on.
func (e *Endpoint) watchContexts() {
	for _, o := range e.unwatched {
		ctx, f := o.ctx, o.future
		o.stopWatching = context.AfterFunc(ctx, func() {
			e.mu.Lock()
			defer e.unlock()
			if !f.IsComplete() { // or o may serve another call
				o.group.interrupt(ctx, o)
			}
		})
	}
	clear(e.unwatched)
	e.unwatched = e.unwatched[:0]
}

// A driver is an op as the future.Driver of its request. Its methods take the lock. The
// op belongs to a request only for as long as that is incomplete.
type driver op

func (d *driver) Drive(f *future.Future) {
	o, e := (*op)(d), d.e
	e.mu.Lock()
	if !f.IsComplete() {
		e.await(o.ctx, o)
		if o.waiters == 0 {
			e.recycle(o)
		}
	}
	e.unlock()
	_ = e.announced(f.Err())
}

func (d *driver) Poll(f *future.Future) {
	o, e := (*op)(d), d.e
	e.mu.Lock()
	defer e.unlock()
	e.advance()
	if !f.IsComplete() && o.ctx.Err() != nil {
		o.group.interrupt(o.ctx, o)
	}
}

func (d *driver) Expedite() {
	if e := d.e; !e.expedited.Load() {
		e.expedited.Store(true)
		signal(e.wakeBackground)
	}
}
