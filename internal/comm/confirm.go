package comm

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/lbcomm/lbcomm/internal/bootstrap/socket"
	"github.com/lbcomm/lbcomm/internal/core/progress"
	"github.com/lbcomm/lbcomm/internal/fault"
)

// ErrUndecided marks a Heal or Grow that may have succeeded on other ranks.
var ErrUndecided = errors.New("the ranks could not agree whether their new world has started")

// confirm makes a new world's start succeed on all living ranks or on none. Those on which it has
// failed have left the world, so it has succeeded if a Shrink keeps every rank. Otherwise confirm leaves too.
func (c *Comm) confirm(ctx context.Context) error {
	op := c.member.arrival.op
	ctx, cancel := withGrace(ctx)
	defer cancel()
	group, survivors, err := c.group.Shrink(ctx, 0)
	if err != nil {
		c.member.leave()
		f := fault.OfError(c.member.rank, err)
		return fault.New(f.Kind, f.Ranks, "%v: %s", ErrUndecided, f.Text).Because(ErrUndecided).In(op, 0).On("")
	}
	_ = group.Release() // it has sent nothing
	if len(survivors) == c.Size() {
		return nil
	}
	gone := slices.DeleteFunc(slices.Clone(c.group.Members), func(rank int) bool {
		_, found := slices.BinarySearchFunc(survivors, rank, func(s progress.Survivor, rank int) int { return s.Rank - rank })
		return found
	})
	// If the world has failed already, that names the first cause.
	err = c.group.Fail(fault.New(fault.PeerLost, gone, "%s went away during start-up", fault.RankList(gone)), op)
	c.member.leave()
	return err
}

// agreementGrace is how long past its context a rank waits to share an outcome with the others.
// Only one that is frozen, or has not made the call, takes so long.
const agreementGrace = 5 * time.Second

// withGrace returns a context that ends as ctx does, but agreementGrace later, and no sooner than that from now.
func withGrace(ctx context.Context) (context.Context, context.CancelFunc) {
	deadline, hasDeadline := ctx.Deadline()
	var timeout time.Duration
	if hasDeadline {
		timeout = max(time.Until(deadline), 0) + agreementGrace
	}
	longer, cancel := limit(context.WithoutCancel(ctx), timeout)
	stop := context.AfterFunc(ctx, func() {
		byDeadline := hasDeadline && errors.Is(ctx.Err(), context.DeadlineExceeded)
		if !byDeadline && socket.Pause(longer, agreementGrace) {
			cancel()
		}
	})
	return longer, func() {
		stop()
		cancel()
	}
}
