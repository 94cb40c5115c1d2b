//go:build linux

package faulttest

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

// shrinkPatiently lifts a communicator's short timeout, from the agreement too.
func (r *rank) shrinkPatiently(c *engine.Comm) *engine.Comm {
	r.Helper()
	for {
		if shrunk, err := c.Shrink(r.ctx, unlimited); !errors.Is(err, context.DeadlineExceeded) || r.ctx.Err() != nil {
			return r.keep(shrunk, err)
		}
	}
}

func TestShrinkAfterEachOfSeveralLosses(t *testing.T) {
	t.Parallel()
	for _, size := range testkit.Cases([]int{4}, 20) {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			job{size: size}.onBoth(t, func(r *rank) {
				c, victims := r.world, []int{2, 0, 3}
				for i, victim := range victims {
					r.blames(r.loop(r.ctx, c, 1024, victim, r.die), engine.ErrPeerLost, victim)
					old := c
					c = r.keep(c.Shrink(r.ctx))
					require.NoError(r, old.Close())
					r.works(c, r.allBut(victims[:i+1]...)...)
					r.meet()
				}
			})
		})
	}
}

// Rank 0 coordinates, and rank 1 after it.
func TestShrinkAgreesWhenAnotherRankDies(t *testing.T) {
	t.Parallel()
	const joined = 50 * time.Millisecond // rank 4 holds the agreement up until then
	for _, second := range []int{0, 3} {
		for _, delay := range []time.Duration{0, 2 * time.Millisecond, joined} {
			t.Run(fmt.Sprint(second, " ", delay), func(t *testing.T) {
				job{size: 5}.onBoth(t, func(r *rank) {
					r.blames(r.loop(r.ctx, r.world, 1024, 2, r.die), engine.ErrPeerLost, 2)
					r.meet()
					if r.me == second {
						time.AfterFunc(delay, r.die)
					} else if r.me == 4 && delay == joined {
						r.await(deathOf(second))
					}
					c := r.keep(r.world.Shrink(r.ctx))
					if r.me == second {
						<-r.ctx.Done()
					}
					r.post("members", fmt.Sprint(membersOf(c)))
					require.Equal(r, r.await("members"), fmt.Sprint(membersOf(c)))
					if c.Size() == 4 {
						r.blames(c.Barrier(r.ctx), engine.ErrPeerLost, second)
						c = r.keep(c.Shrink(r.ctx))
					}
					r.works(c, r.allBut(2, second)...)
				})
			})
		}
	}
}

func TestShrinkKeepsOrderAndDropsOnlyTheClosed(t *testing.T) {
	job{size: 4}.onBoth(t, func(r *rank) {
		c := r.keep(r.world.Split(r.ctx, 0, -r.me))
		r.works(r.keep(c.Shrink(r.ctx)), 3, 2, 1, 0)
		r.works(c, 3, 2, 1, 0)
		r.meet()
		if r.me == 3 {
			c.Abort(nil)
			require.NoError(r, c.Close())
			_, err := c.Shrink(r.ctx)
			r.blames(err, engine.ErrClosed)
		} else {
			r.works(r.keep(c.Shrink(r.ctx)), 2, 1, 0)
		}
		r.meet()
	})
}

// Were those that gave up left out, the late rank would go on as a job of its own.
func TestShrinkWaitsForAFrozenRankAndCanBeRepeated(t *testing.T) {
	job{size: 4, config: warnsSoon, long: true}.onBoth(t, func(r *rank) {
		c := r.dup("c", pick(r, 0, unlimited, brief))
		r.whileFrozen(2, func() {
			if r.me != 0 { // these may find each other late
				_, err := c.Shrink(r.ctx)
				assert.ErrorIs(r, err, context.DeadlineExceeded)
				assert.ErrorContains(r, err, "rank 2 is not responding")
			}
			if r.meet(2); r.me == 0 {
				err := r.expire(func(ctx context.Context) error { return errorOf(c.Shrink(ctx)) })
				r.blames(err, context.DeadlineExceeded, 2)
				assert.EqualError(r, err, `shrink on "c": the context's deadline passed: rank 2 is not responding`)
				assert.Equal(r, []string{`shrink on "c" is still waiting: rank 2 is not responding`}, r.warnings())
			}
		})
		if r.me == 2 {
			_, err := c.Shrink(r.ctx)
			assert.EqualError(r, err, `shrink on "c": timed out after 1.5s: each of ranks 0,1,3 has stopped waiting`)
		}
		r.meet()
		r.works(r.shrinkPatiently(c), 0, 1, 2, 3)
	})
}

func TestShrinkEndsWithItsContextOrCommunicator(t *testing.T) {
	job{size: 3}.onBoth(t, func(r *rank) {
		c := r.dup("c")
		ctx, cancel := context.WithCancel(r.ctx)
		defer cancel()
		if r.me < 2 {
			time.AfterFunc(50*time.Millisecond, pick(r, 0, cancel, func() { _ = c.Close() }))
			_, err := c.Shrink(ctx)
			assert.ErrorIs(r, err, pick(r, 0, context.Canceled, engine.ErrClosed))
			require.NoError(r, c.Close())
		}
		r.meet()
		if r.me == 2 {
			r.works(r.keep(c.Shrink(ctx)), 2)
		}
	})
}

func TestShrinkRefusesDifferentTransports(t *testing.T) {
	job{size: 3}.onBoth(t, func(r *rank) {
		_, err := r.world.Shrink(r.ctx, engine.WithTransport(pick(r, 1, "tcp", "shm")))
		r.blames(err, engine.ErrMismatch, 1)
		r.meet()
	})
}
