//go:build linux

package faulttest

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

var brief, unlimited = engine.WithTimeout(1500 * time.Millisecond), engine.WithTimeout(-1)

// whileIdle keeps a rank out of the library until all the others have run body.
func (r *rank) whileIdle(idle int, body func()) {
	r.Helper()
	if r.me != idle {
		body()
	}
	r.meet()
}

// Beyond 16 ranks, most learn who is at fault from others.
func TestTimeoutTellsFrozenFromLate(t *testing.T) {
	t.Parallel()
	for _, size := range testkit.Cases([]int{4}, 20) {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			job{size: size, long: true}.onBoth(t, func(r *rank) {
				for _, tc := range []struct {
					while func(int, func())
					want  string
				}{
					{r.whileFrozen, `barrier #1 on "c": timed out after 1.5s: rank 1 is not responding`},
					{r.whileIdle, `barrier #1 on "c": timed out after 1.5s: rank 1 is alive but has not entered call #1`},
				} {
					c := r.dup("c", pick(r, 0, brief, unlimited))
					require.NoError(r, r.world.Barrier(r.ctx)) // makes the links
					r.meet()
					tc.while(1, func() {
						if r.me == 0 {
							r.meet(1)
							assert.EqualError(r, c.Barrier(r.ctx), tc.want)
							return
						}
						req := c.IBarrier(r.ctx)
						r.meet(1)
						assert.EqualError(r, req.Wait(), tc.want)
					})
					r.until("the failure", func() bool { return c.Err() != nil })
					r.blames(c.Err(), context.DeadlineExceeded, 1)
				}
				r.works(r.world, r.allBut()...)
			})
		})
	}
}

// It runs alone, since a rank that hardly gets a core shows no sign of life.
func TestRankWithManyComputingGoroutinesIsAlive(t *testing.T) {
	testkit.SkipUnlessSlow(t)
	job{size: 2, hasty: true, env: func(int) []string { return []string{"GOMAXPROCS=1"} }}.run(t, func(r *rank) {
		c := r.dup("c", engine.WithTimeout(300*time.Millisecond))
		r.meet()
		if r.me == 0 {
			assert.ErrorContains(r, c.Barrier(r.ctx), "rank 1 is alive but ")
			return
		}
		var computing sync.WaitGroup
		var stop atomic.Bool
		for range 48 {
			computing.Go(func() {
				for !stop.Load() {
				}
			})
		}
		defer computing.Wait()
		defer stop.Store(true)
		r.until("the failure", func() bool { return c.Err() != nil })
	})
}

// The deadline is too short for word of the culprit to spread.
func TestDeadlineFollowsTheChainOfWaits(t *testing.T) {
	job{size: 20, long: true}.onBoth(t, func(r *rank) {
		require.NoError(r, r.world.Barrier(r.ctx)) // makes the links
		r.whileFrozen(7, func() {
			if r.me != 18 {
				req := r.world.IBarrier(r.ctx)
				r.meet(7)
				r.blames(req.Wait(), context.DeadlineExceeded, 7)
				return
			}
			r.meet(7)
			ctx, pass := testkit.DeadlineOnDemand()
			req := r.world.IBarrier(ctx)
			time.AfterFunc(80*time.Millisecond, pass)
			assert.EqualError(r, req.Wait(), `barrier #2 on "world": the context's deadline passed: rank 7 is not responding`)
		})
	})
}

// Rank 2 enters first, so it has suspected rank 0 when that one asks it.
func TestPauseGetsOneWarningAndNoError(t *testing.T) {
	job{size: 3, config: warnsSoon, long: true}.onBoth(t, func(r *rank) {
		barrier, site := func() error { return r.world.Barrier(r.ctx) }, here()
		for i, tc := range []struct {
			while func(int, func())
			why   map[int]string // by the rank that warns
		}{
			{r.whileFrozen, map[int]string{
				2: "rank 0 is alive but has not entered call #1; rank 1 is not responding",
				0: "rank 1 is not responding",
			}},
			{r.whileIdle, map[int]string{
				2: "each of ranks 0,1 is alive but has not entered call #2",
				0: "rank 1 is alive but has not entered call #2",
			}},
		} {
			r.meet()
			wait := barrier
			tc.while(1, func() {
				for _, next := range []int{2, 0} {
					if r.me == next {
						wait = r.enter(barrier)
					}
					r.meet(1)
				}
				time.Sleep(2 * aWhile)
			})
			require.NoError(r, wait())
			if r.me != 1 {
				assert.Equal(r, []string{fmt.Sprintf(`barrier #%d on "world" (%s) is still waiting: %s`, i+1, site, tc.why[r.me])}, r.warnings())
			}
		}
	})
}

func TestEachWaitingReceiveGetsItsOwnWarning(t *testing.T) {
	job{size: 3, config: warnsSoon, long: true}.onBoth(t, func(r *rank) {
		if r.me == 0 {
			r.log.TakeAll()
			ctx, cancel := context.WithCancel(r.ctx)
			defer cancel()
			var want []string
			for from := 1; from <= 2; from++ {
				_, site := engine.IRecv(ctx, r.world, make([]int, 1), from, 0, nil), here()
				want = append(want, fmt.Sprintf(
					`recv with rank %d on "world" (%s) is still waiting: rank %[1]d is alive but has not made the matching call`, from, site))
				r.until("a warning", func() bool { return r.log.Len() >= from })
			}
			time.Sleep(aWhile)
			assert.Equal(r, want, r.warnings())
		}
		r.meet()
	})
}

func TestReceiveTimesOutAlone(t *testing.T) {
	job{size: 3, config: warnsSoon, long: true}.onBoth(t, func(r *rank) {
		c, limited := r.dup("c"), r.dup("limited", engine.WithTimeout(time.Millisecond))
		r.whileFrozen(1, func() {
			if r.me != 0 {
				return
			}
			err := r.expire(func(ctx context.Context) error { return errorOf(engine.Recv(ctx, c, []int{0}, engine.AnySource, 0)) })
			r.blames(err, context.DeadlineExceeded, 1, 2)
			assert.EqualError(r, err,
				`recv on "c": the context's deadline passed: rank 1 is not responding; rank 2 is alive but has not made the matching call`)

			_, err = engine.Recv(r.ctx, limited, []int{0}, 2, 0)
			r.blames(err, context.DeadlineExceeded, 2)
			assert.ErrorContains(r, err, `recv on "limited": timed out after 1ms`)
			assert.NoError(r, limited.Err())
		})
		r.meet()
		r.works(c, 0, 1, 2)
	})
}

func TestBlockingCallsInOppositeOrderTimeOutNamingBoth(t *testing.T) {
	job{size: 2, config: warnsSoon, long: true}.onBoth(t, func(r *rank) {
		a, b := r.dup("A", brief), r.dup("B")
		onB, site := func() error { return b.Barrier(r.ctx) }, here()
		if r.me == 1 {
			onB = r.enter(onB)
		}
		if r.meet(); r.me == 0 {
			assert.EqualError(r, a.Barrier(r.ctx), `barrier #1 on "A": timed out after 1.5s: `+
				`rank 1 is alive but has not entered call #1 (it is in barrier #1 on "B" (`+site+`))`)
		}
		assert.NoError(r, onB())
		r.until("the failure", func() bool { return a.Err() != nil })
	})
}
