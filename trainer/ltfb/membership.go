package ltfb

import (
	"context"
	"errors"
	"fmt"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/lbcomm"
)

// membership tracks the trainers that are still in the tournament.
//
// A rank's death can fail a call on some ranks and not on others, so no rank acts on the
// errors that it saw itself. All call World's Shrink instead, which tells every living rank
// the same survivors. Shrink also waits for all of them, so no rank is in the middle of
// training when the Manager shrinks.
type membership struct{ m *lbcomm.Manager }

// update returns a private duplicate of World if all its ranks are alive. If
// not, it switches to the Manager of the complete trainers, and returns nil.
func (s *membership) update(ctx context.Context) (*engine.Comm, error) {
	world := s.m.World()
	present, err := world.Shrink(ctx, engine.WithName("tournament"))
	if err != nil || present.Size() == world.Size() {
		return present, err
	}
	trainer := s.m.TrainerIndex()
	next, err := s.m.Shrink(ctx)
	if err == nil && next == nil {
		err = &engine.OpError{Op: op, Err: fmt.Errorf("%w: trainer %d is no longer complete", engine.ErrPeerLost, trainer)}
	}
	if err != nil {
		return nil, err
	}
	_ = s.m.Close() // it has failed, so there is nothing to flush
	s.m = next
	return nil, nil
}

// awaitAll waits for all remaining ranks, and returns a private duplicate of World.
func (s *membership) awaitAll(ctx context.Context) (c *engine.Comm, err error) {
	for c == nil && err == nil {
		c, err = s.update(ctx)
	}
	return c, err
}

// retryOnLoss runs step on all ranks, and repeats it if a rank leaves meanwhile.
func (s *membership) retryOnLoss(ctx context.Context, step func(c *engine.Comm) error) error {
	for {
		c, err := s.awaitAll(ctx)
		if err != nil {
			return err
		}
		stepErr := step(c)
		if stepErr != nil {
			c.Abort(stepErr) // so that nobody waits for this rank
		}
		// A rank that dies during update may still be counted as living, so no rank
		// may call it while another's step can still fail. If this barrier fails,
		// update finds out why.
		_ = c.Barrier(ctx)
		after, err := s.update(ctx)
		if after != nil {
			return errors.Join(stepErr, c.Close(), after.Close())
		}
		if err != nil {
			return err
		}
	}
}
