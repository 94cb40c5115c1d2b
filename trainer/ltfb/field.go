package ltfb

import (
	"context"
	"errors"
	"fmt"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/lbcomm"
)

// field is the trainers that are still in the tournament.
//
// A death can fail a call on some ranks and not on others, so no rank acts on what
// it saw itself. All hold a roll call instead: World's Shrink, which gives every
// living rank the same answer. As it also waits for all of them, nobody is in the
// middle of training when the Manager shrinks.
type field struct{ m *lbcomm.Manager }

// rollCall returns a private duplicate of World if all its ranks are there. If
// not, it goes on to the Manager of the complete trainers, and returns nil.
func (f *field) rollCall(ctx context.Context) (*engine.Comm, error) {
	world := f.m.World()
	present, err := world.Shrink(ctx, engine.WithName("tournament"))
	if err != nil || present.Size() == world.Size() {
		return present, err
	}
	trainer := f.m.TrainerIndex()
	next, err := f.m.Shrink(ctx)
	if err == nil && next == nil {
		err = &engine.OpError{Op: op, Err: fmt.Errorf("%w: trainer %d is no longer complete", engine.ErrPeerLost, trainer)}
	}
	if err != nil {
		return nil, err
	}
	_ = f.m.Close() // it has failed, so there is nothing to flush
	f.m = next
	return nil, nil
}

// assemble waits for all remaining ranks, and returns a private duplicate of World.
func (f *field) assemble(ctx context.Context) (c *engine.Comm, err error) {
	for c == nil && err == nil {
		c, err = f.rollCall(ctx)
	}
	return c, err
}

// together runs step on all ranks, again and again until nobody leaves during it.
func (f *field) together(ctx context.Context, step func(c *engine.Comm) error) error {
	for {
		c, err := f.assemble(ctx)
		if err != nil {
			return err
		}
		stepErr := step(c)
		if stepErr != nil {
			c.Abort(stepErr) // so that nobody waits for this rank
		}
		// A rank that dies during a roll call may be counted as present, so none
		// may start one while another's step can still fail. If this barrier fails,
		// the roll call says why.
		_ = c.Barrier(ctx)
		after, err := f.rollCall(ctx)
		if after != nil {
			return errors.Join(stepErr, c.Close(), after.Close())
		}
		if err != nil {
			return err
		}
	}
}
