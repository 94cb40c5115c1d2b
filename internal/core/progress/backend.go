package progress

import (
	"github.com/lbcomm/lbcomm/internal/core/list"
	"github.com/lbcomm/lbcomm/internal/fault"
)

// testOnBackend ends the messages of q whose payload the back end has moved.
func (g *Group) testOnBackend(q *list.Queue[*op]) {
	for !g.halted && q.Len() > 0 {
		o := q.Front()
		switch done, err := o.moving.Test(); {
		case err != nil:
			g.fail(o.blame(fault.OfError(g.e.job.Rank, err)))
		case done:
			g.finishMessage(q.Pop(), nil)
		default:
			return
		}
	}
}

// finishOnBackend publishes a message's outcome once the back end has let go of its buffer.
// After a failure that may take a frozen peer to thaw, so other operations go on meanwhile.
func (g *Group) finishOnBackend(o *op, f *fault.Fault) {
	moving := o.moving
	o.moving = nil
	g.e.backendRequests--
	if f == nil {
		moving.Finish()
		g.publish(o, nil)
		return
	}
	o.hasExtras, o.cancelling = true, true
	g.cancelling.Go(func() {
		moving.Cancel()
		g.e.mu.Lock()
		defer g.e.mu.Unlock()
		g.publish(o, f)
	})
}
