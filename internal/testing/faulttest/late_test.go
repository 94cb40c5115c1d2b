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

var brief = engine.WithTimeout(1500 * time.Millisecond)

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
					c := r.dup("c", brief)
					require.NoError(r, r.world.Barrier(r.ctx)) // makes the links
					r.meet()
					tc.while(1, func() { assert.EqualError(r, c.Barrier(r.ctx), tc.want) })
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

func TestPauseGetsOneWarningAndNoError(t *testing.T) {
	job{size: 3, config: engine.Config{WarnAfter: time.Second}, long: true}.onBoth(t, func(r *rank) {
		barrier, site := func() error { return r.world.Barrier(r.ctx) }, here()
		for i, tc := range []struct {
			while func(int, func())
			why   string
		}{{r.whileFrozen, "is not responding"}, {r.whileIdle, "is alive but has not entered call #2"}} {
			r.meet()
			r.log.TakeAll()
			ended := make(chan error)
			start := func() { go func() { ended <- barrier() }() }
			tc.while(1, func() {
				start()
				r.until("a warning", func() bool { return r.log.Len() > 0 })
				time.Sleep(2 * aWhile)
			})
			if r.me == 1 {
				start()
			}
			require.NoError(r, <-ended)
			if r.me != 1 {
				assert.Equal(r, []string{fmt.Sprintf(`barrier #%d on "world" (%s) is still waiting: rank 1 %s`, i+1, site, tc.why)}, r.warnings())
			}
		}
	})
}

func TestEachWaitingReceiveGetsItsOwnWarning(t *testing.T) {
	job{size: 3, config: engine.Config{WarnAfter: 300 * time.Millisecond}, long: true}.onBoth(t, func(r *rank) {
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
	job{size: 3, long: true}.onBoth(t, func(r *rank) {
		c := r.dup("c", engine.WithTimeout(3*time.Second))
		r.whileFrozen(1, func() {
			if r.me == 0 {
				_, err := engine.Recv(r.ctx, c, make([]int, 1), engine.AnySource, 0)
				r.blames(err, context.DeadlineExceeded, 1, 2)
				assert.EqualError(r, err,
					`recv on "c": timed out after 3s: rank 1 is not responding; rank 2 is alive but has not made the matching call`)
			}
		})
		r.meet()
		r.works(c, 0, 1, 2)
	})
}

func TestBlockingCallsInOppositeOrderTimeOutNamingBoth(t *testing.T) {
	job{size: 2, long: true}.onBoth(t, func(r *rank) {
		a, b := r.dup("A", brief), r.dup("B")
		err, site := pick(r, 0, a, b).Barrier(r.ctx), here()
		if r.me == 0 {
			assert.EqualError(r, err, `barrier #1 on "A": timed out after 1.5s: `+
				`rank 1 is alive but has not entered call #1 (it is in barrier #1 on "B" (`+site+`))`)
			err = b.Barrier(r.ctx)
		}
		assert.NoError(r, err)
		r.until("the failure", func() bool { return a.Err() != nil })
	})
}
