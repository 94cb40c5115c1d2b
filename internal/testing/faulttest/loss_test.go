//go:build linux

package faulttest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/async"
	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

// loop repeats an allreduce until it fails, and calls strike on one rank during
// the second. After the failure, the library would crash on the buffer.
func (r *rank) loop(ctx context.Context, c *engine.Comm, n, striker int, strike func()) error {
	x, revoke := r.guarded(n)
	defer revoke()
	err := engine.AllReduce(ctx, c, x, x, engine.Sum)
	if r.me == striker {
		time.AfterFunc(2*time.Millisecond, strike)
	}
	for err == nil {
		err = engine.AllReduce(ctx, c, x, x, engine.Sum)
	}
	return err
}

func TestKilledRankIsNamedAndOtherCommunicatorsGoOn(t *testing.T) {
	t.Parallel()
	for _, victim := range []int{0, 2} {
		t.Run(fmt.Sprint(victim), func(t *testing.T) {
			job{size: 4}.onBoth(t, func(r *rank) {
				rest := r.keep(r.world.Split(r.ctx, pick(r, victim, engine.NoColor, 0), 0))
				idle := r.dup("idle")
				err := r.loop(r.ctx, r.world, 4*mebi, victim, r.die)
				r.blames(err, engine.ErrPeerLost, victim)
				host, _ := os.Hostname()
				assert.Regexp(r, `^allreduce #\d+ on "world": `, err.Error())
				assert.ErrorContains(r, err, fmt.Sprintf("rank %d (process %s on %s) was lost", victim, r.await(pidOf(victim)), host))
				r.blames(idle.Err(), engine.ErrPeerLost, victim)
				r.works(rest, r.allBut(victim)...)
				r.works(r.keep(rest.Dup(r.ctx)), r.allBut(victim)...)
			})
		})
	}
}

func TestRankKilledInMidMessage(t *testing.T) {
	job{size: 3}.onBoth(t, func(r *rank) {
		x, revoke := r.guarded(16 * mebi)
		var err error
		if r.me == 1 {
			time.AfterFunc(10*time.Millisecond, r.die)
		}
		for err == nil {
			var requests []*async.Request
			if r.me > 0 {
				requests = append(requests, engine.IRecv(r.ctx, r.world, x[:8*mebi], engine.AnySource, 0, nil))
			}
			if r.me < 2 {
				requests = append(requests, engine.ISend(r.ctx, r.world, x[8*mebi:], r.me+1, 0))
			}
			err = async.WaitAll(requests...)
		}
		revoke()
		r.blames(err, engine.ErrPeerLost, 1)
	})
}

// However a rank learns of its error, the others know the cause before they see it go.
func TestRanksThatExitOnTheirErrorAreNotBlamed(t *testing.T) {
	t.Parallel()
	for _, size := range testkit.Cases([]int{5}, 20) {
		for _, fate := range []error{engine.ErrPeerLost, engine.ErrAborted} {
			t.Run(fmt.Sprint(size, " ", fate), func(t *testing.T) {
				job{size: size}.onBoth(t, func(r *rank) {
					req := engine.IRecv(r.ctx, r.world, make([]int, 1), (r.me+3)%size, 0, nil)
					time.Sleep(aWhile / 2) // waiting ranks connect to those that they wait for
					r.meet()
					if r.me == 2 && errors.Is(fate, engine.ErrPeerLost) {
						r.die()
					} else if r.me == 2 {
						r.world.Abort(nil)
					}
					if r.me%2 == 0 {
						<-req.Done()
					}
					r.blames(req.Wait(), fate, 2)
					r.exit()
				})
			})
		}
	}
}

func TestExitWithoutCloseIsALoss(t *testing.T) {
	job{size: 3}.onBoth(t, func(r *rank) {
		if r.me == 1 {
			r.exit()
		}
		r.blames(r.world.Barrier(r.ctx), engine.ErrPeerLost, 1)
	})
}

func TestAbortFailsOneCommunicatorEverywhere(t *testing.T) {
	job{size: 3}.onBoth(t, func(r *rank) {
		c, cause := r.dup("c"), errors.New("the loss is NaN")
		err := r.loop(r.ctx, c, 4*mebi, 1, func() { c.Abort(cause) })
		r.blames(err, engine.ErrAborted, 1)
		assert.ErrorContains(r, err, "rank 1 aborted: the loss is NaN")
		assert.Equal(r, r.me == 1, errors.Is(err, cause))
		c.Abort(errors.New("too late"))
		r.blames(c.Err(), engine.ErrAborted, 1)
		r.works(r.world, 0, 1, 2)
	})
}

func TestAbortWaitsForNobody(t *testing.T) {
	job{size: 3}.onBoth(t, func(r *rank) {
		r.works(r.world, 0, 1, 2)
		r.whileFrozen(2, func() {
			x, revoke := r.guarded(4 * mebi)
			if r.me == 0 {
				time.AfterFunc(50*time.Millisecond, func() { r.world.Abort(nil) })
			}
			r.blames(engine.AllReduce(r.ctx, r.world, x, x, engine.Sum), engine.ErrAborted, 0)
			revoke()
		})
		if r.me == 2 {
			r.blames(allReduce[float32](r, r.world, 4*mebi, engine.Sum), engine.ErrAborted, 0)
			r.die()
		}
		r.meet()
		r.world.Abort(nil)
	})
}

func TestCancelledCollectiveFailsItsCommunicatorEverywhere(t *testing.T) {
	job{size: 3}.onBoth(t, func(r *rank) {
		ctx, cancel := context.WithCancelCause(r.ctx)
		defer cancel(nil)
		err := r.loop(ctx, r.dup("running"), 4*mebi, 2, func() { cancel(errors.New("interrupt")) })
		r.blames(err, context.Canceled, 2)
		assert.ErrorContains(r, err, ": interrupt")

		r.blames(r.dup("ended before").Barrier(ctx), context.Canceled, 2)

		c := r.dup("request")
		ctx, stop := context.WithCancel(r.ctx)
		defer stop()
		if r.me == 0 {
			req := c.IBarrier(ctx)
			stop()
			<-req.Done()
		}
		r.until("the failure", func() bool { return c.Err() != nil }) // rank 0 has sent its part
		r.blames(c.Barrier(r.ctx), context.Canceled, 0)
		r.works(r.world, 0, 1, 2)
	})
}

func TestCancelledReceiveIsHarmlessUnlessMatched(t *testing.T) {
	job{size: 2}.onBoth(t, func(r *rank) {
		x, revoke := r.guarded(1024)
		ctx, cancel := context.WithCancel(r.ctx)
		req := engine.IRecv(ctx, r.world, x, engine.AnySource, engine.AnyTag, nil)
		time.AfterFunc(10*time.Millisecond, cancel)
		_, err := r.world.Probe(ctx, 1-r.me, 0)
		r.blames(err, context.Canceled, r.me)
		r.blames(req.Wait(), context.Canceled, r.me)
		revoke()
		r.meet()
		got := []float32{0}
		_, err = engine.SendRecv(r.ctx, r.world, got, []float32{7}, 1-r.me, 0, 1-r.me, 0)
		require.NoError(r, err)
		assert.Equal(r, []float32{7}, got)

		x, revoke = r.guarded(mebi)
		if r.me == 1 {
			req = engine.ISend(r.ctx, r.world, x, 0, 0)
		} else {
			_, err = r.world.Probe(r.ctx, 1, 0)
			require.NoError(r, err)
		}
		r.whileFrozen(1, func() {
			ctx, cancel := context.WithCancel(r.ctx)
			req = engine.IRecv(ctx, r.world, x, 1, 0, nil)
			cancel()
			r.blames(req.Wait(), context.Canceled, 0)
			revoke()
		})
		r.blames(r.world.Barrier(r.ctx), context.Canceled, 0)
	})
}
