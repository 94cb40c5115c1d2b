package comm

import (
	"context"
	"errors"

	"github.com/lbcomm/lbcomm/async"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/core/progress"
	"github.com/lbcomm/lbcomm/internal/cores"
	"github.com/lbcomm/lbcomm/internal/fault"
)

// Exclusive takes one slot in the communicator's order, and runs body on the calling
// goroutine once the calls before it have ended. The signature of s is part of every
// frame that body sends. With Device set, s is validated and counted as its verb;
// otherwise it only names the call, and body reports bytes with Count. An error from
// body fails the communicator, as by Fail.
func (c *Comm) Exclusive(ctx context.Context, s call.Spec, body call.Body) error {
	r, err := c.Reserve(ctx, s)
	if err != nil {
		return err
	}
	return r.Run(ctx, body)
}

// StartExclusive is Exclusive with body on a goroutine of its own. If the request
// fails before its slot comes up, body never runs.
func (c *Comm) StartExclusive(ctx context.Context, s call.Spec, body call.Body) *async.Request {
	r, err := c.Reserve(ctx, s)
	if err != nil {
		return Ended(err)
	}
	cores.ReserveProcessor()
	return async.Go(func() error { return r.Run(ctx, body) })
}

// A Reservation is an exclusive call that has its slot in the order.
type Reservation struct {
	comm *Comm
	slot *progress.Slot
}

// Reserve is the first half of Exclusive. Unless it fails, Run must be called once,
// on any goroutine, and promptly once ctx or Alive has ended.
func (c *Comm) Reserve(ctx context.Context, s call.Spec) (Reservation, error) {
	if c.isNil() || ctx == nil {
		return Reservation{}, c.Refuse(s, fault.ErrNilContext)
	}
	s.Composite = !s.Device
	slot, err := c.group.Reserve(ctx, &s)
	return Reservation{c, slot}, err
}

var errBodyPanicked = errors.New("the call panicked")

// Run waits for the slot, and runs body in it.
func (r Reservation) Run(ctx context.Context, body call.Body) (err error) {
	if err := r.slot.Wait(ctx); err != nil {
		return err
	}
	outcome := errBodyPanicked // user code such as a marshaler can, and the slot must still end
	defer func() { err = r.slot.End(outcome) }()
	r.comm.slot = r.slot
	outcome = body(ctx, (*nested)(r.comm))
	return nil
}

// nested is a Comm as the call.Runner of an exclusive call's body.
type nested Comm

func (n *nested) Run(ctx context.Context, s call.Spec) (call.Status, error) {
	c := (*Comm)(n)
	s.Uncounted = true
	switch {
	case !s.Verb.Collective() || ctx == nil:
		return c.Run(ctx, s)
	case c.held.backend != nil && !c.slot.Reserved().Device: // device memory never goes to a host's back end
		return call.Status{}, c.nestOnBackend(ctx, c.slot, &s)
	default:
		return c.slot.Run(ctx, s)
	}
}
