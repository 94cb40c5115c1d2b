//go:build mpi && linux

package mpi_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/lbcomm/lbcomm/engine"
)

// culprit is the rank that misbehaves.
const culprit = 1

// A failure is what the culprit does while the others make an allreduce.
type failure struct {
	name     string
	deed     func(context.Context, *engine.Comm) error
	sentinel error
	limit    time.Duration
}

func sum(ctx context.Context, c *engine.Comm, n int) error {
	buf := slices.Repeat([]float32{1}, n)
	if err := engine.AllReduce(ctx, c, buf, buf, engine.Sum); err != nil {
		return err
	}
	return expect(slices.Min(buf) == float32(c.Size()) && slices.Max(buf) == float32(c.Size()), "a wrong sum passed for right")
}

var failures = []failure{
	{"another count", func(ctx context.Context, c *engine.Comm) error {
		return failsWith(sum(ctx, c, 99), engine.ErrMismatch, "99", "100")
	}, engine.ErrMismatch, 0},
	{"a barrier", func(ctx context.Context, c *engine.Comm) error {
		return failsWith(c.Barrier(ctx), engine.ErrMismatch, "barrier")
	}, engine.ErrMismatch, 0},
	{"an abort", func(_ context.Context, c *engine.Comm) error { c.Abort(nil); return nil }, engine.ErrAborted, 0},
	{"a close", func(_ context.Context, c *engine.Comm) error { return c.Close() }, engine.ErrPeerLost, 0},
	{"nothing", func(context.Context, *engine.Comm) error { return nil }, context.DeadlineExceeded, 300 * time.Millisecond},
}

var fails = define("failures", inWorld(func(ctx context.Context, world *engine.Comm) error {
	for _, f := range failures {
		c, err := world.Dup(ctx, engine.WithTimeout(f.limit))
		if err != nil {
			return err
		}
		if c.Rank() == culprit {
			err = f.deed(ctx, c)
		} else {
			got := sum(ctx, c, 100)
			blame, _ := errors.AsType[*engine.OpError](got)
			if err = failsWith(got, f.sentinel); err == nil {
				err = expect(slices.Equal(blame.Ranks, []int{culprit}), "%v blames %v", got, blame.Ranks)
			}
		}
		if err = errors.Join(err, sum(ctx, world, 100), c.Close()); err != nil {
			return fmt.Errorf("after %s on rank %d: %w", f.name, culprit, err)
		}
	}
	return nil
}))

func TestFailuresBlameTheRankAndSpareOtherCommunicators(t *testing.T) { run(t, 3, fails) }

// interrupts has a rank give up at a random moment of a stream of calls. No other
// may be left in MPI, and the communicator must shrink to one that works.
var interrupts = define("interrupts", inWorld(func(ctx context.Context, world *engine.Comm) error {
	for round := range 30 {
		c, err := world.Dup(ctx)
		if err != nil {
			return err
		}
		own, cancel := context.WithCancel(ctx)
		sentinel, deed := context.Canceled, cancel
		if round%2 == 0 {
			sentinel, deed = engine.ErrAborted, func() { c.Abort(nil) }
		}
		if c.Rank() == round%c.Size() {
			time.AfterFunc(rand.N(3*time.Millisecond), deed)
		}
		next, previous := (c.Rank()+1)%c.Size(), (c.Rank()+c.Size()-1)%c.Size()
		for dst, src := make([]byte, 200_000), make([]byte, 200_000); err == nil; {
			if err = sum(own, c, 1000); err == nil && round%5 == 0 {
				_, err = engine.SendRecv(ctx, c, dst, src, previous, 0, next, 0)
			}
		}
		cancel()
		again, shrinkErr := c.Shrink(ctx)
		if err := errors.Join(failsWith(err, sentinel), shrinkErr, sum(ctx, again, 1000), again.Close(), c.Close()); err != nil {
			return fmt.Errorf("in round %d: %w", round, err)
		}
	}
	return nil
}))

func TestInterruptionStrandsNoRank(t *testing.T) { run(t, 3, interrupts) }
