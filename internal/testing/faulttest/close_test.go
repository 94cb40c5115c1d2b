//go:build linux

package faulttest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

func TestWhatWasSentOutlivesItsSender(t *testing.T) {
	job{size: 3}.onBoth(t, func(r *rank) {
		const messages = 20
		x := make([]int, 1000)
		if r.me == 0 {
			for i := range messages {
				require.NoError(r, engine.Send(r.ctx, r.world, slices.Repeat([]int{i}, 1000), 1+i%2, 0))
			}
			require.NoError(r, engine.Broadcast(r.ctx, r.world, []int{42}, 0))
			require.NoError(r, r.world.Close())
			r.post("closed", "")
			r.exit()
		}
		r.await("closed")
		time.Sleep(aWhile)
		require.NoError(r, engine.Broadcast(r.ctx, r.world, x[:1], 0))
		assert.Equal(r, 42, x[0])
		for i := r.me - 1; i < messages; i += 2 {
			_, err := engine.Recv(r.ctx, r.world, x, 0, 0)
			require.NoError(r, err)
			require.Equal(r, []int{i}, slices.Compact(x))
		}
		_, err := engine.Recv(r.ctx, r.world, x, 0, 0)
		r.blames(err, engine.ErrPeerLost, 0)
		_, err = engine.SendRecv(r.ctx, r.world, x[:1], x[1:2], 3-r.me, 0, 3-r.me, 0)
		assert.NoError(r, err)
	})
}

// An earlier failure must not cut short the wait for a peer that has paused.
func TestCloseWaitsForAPausedReceiver(t *testing.T) {
	t.Parallel()
	for _, tls := range []bool{false, true} {
		t.Run(fmt.Sprint("tls ", tls), func(t *testing.T) {
			t.Parallel()
			job{size: 2, nodes: 2, config: engine.Config{TLS: tls}, long: true}.run(t, func(r *rank) {
				r.dup("failed").Abort(nil)
				r.meet()
				x := slices.Repeat([]uint8{pick[uint8](r, 0, 7, 0)}, 900<<10)
				var closing sync.WaitGroup
				defer closing.Wait()
				r.whileFrozen(1, func() {
					closing.Go(func() {
						assert.NoError(r, engine.Broadcast(r.ctx, r.world, x, 0))
						r.closeAll()
					})
					time.Sleep(4 * aWhile)
				})
				if r.me == 1 {
					require.NoError(r, engine.Broadcast(r.ctx, r.world, x, 0))
					assert.Equal(r, []uint8{7}, slices.Compact(x))
				}
			})
		})
	}
}

func TestNeedingARankThatHasClosed(t *testing.T) {
	job{size: 3}.onBoth(t, func(r *rank) {
		c, x := r.dup("c"), make([]int, mebi)
		if r.me == 1 {
			require.NoError(r, c.Close())
		} else {
			r.blames(engine.Send(r.ctx, c, x, 1, 0), engine.ErrPeerLost, 1)
			assert.NoError(r, c.Err())
		}
		r.meet()
		if r.me != 1 {
			assert.EqualError(r, c.Barrier(r.ctx), `barrier #1 on "c": rank 1 has closed the communicator`)
		}
		r.works(r.world, 0, 1, 2)
		r.meet()

		if r.me == 1 {
			r.closeAll()
			return
		}
		r.blames(r.world.Barrier(r.ctx), engine.ErrPeerLost, 1)
	})
}

func TestReceiveFromAnySourceEndsWhenAllHaveClosed(t *testing.T) {
	t.Parallel()
	for _, size := range testkit.Cases([]int{3}, 20) {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			job{size: size}.onBoth(t, func(r *rank) {
				if r.me == 0 {
					_, err := engine.Recv(r.ctx, r.world, make([]int, 1), engine.AnySource, 0)
					r.blames(err, engine.ErrPeerLost, r.allBut(0)...)
				}
			})
		})
	}
}

func TestClosedCommunicatorRefusesCallsAndItsChildrenLive(t *testing.T) {
	job{size: 2}.onBoth(t, func(r *rank) {
		child := r.dup("child")
		x, revoke := r.guarded(1024)
		pending := engine.IRecv(r.ctx, r.world, x, r.me, 0, nil)
		require.NoError(r, r.world.Close())
		revoke()
		require.NoError(r, r.world.Close())
		r.world.Abort(nil)
		_, dupErr := r.world.Dup(r.ctx)
		for _, err := range []error{
			pending.Wait(), r.world.Err(), dupErr, r.world.Barrier(r.ctx), r.world.IBarrier(r.ctx).Wait(),
			engine.Send(r.ctx, r.world, x, 0, 0), engine.Broadcast(r.ctx, r.world, x, 5),
		} {
			r.blames(err, engine.ErrClosed)
		}
		r.works(child, 0, 1)
		r.works(r.keep(child.Dup(r.ctx)), 0, 1)
	})
}

// The last round closes the world, and so unmaps and disconnects under the call.
func TestCloseRacesAbortAndARunningCall(t *testing.T) {
	job{size: 3}.onBoth(t, func(r *rank) {
		for round := 20; round >= 0; round-- {
			c := r.world
			if round > 0 {
				c = r.dup("c")
			}
			var racers sync.WaitGroup
			for i, race := range []func(){func() { _ = c.Close() }, func() { _ = c.Close() }, func() { c.Abort(nil) }} {
				racers.Go(func() {
					time.Sleep(time.Duration((round*(r.me+1)+i)%5) * time.Millisecond)
					race()
				})
			}
			err := r.loop(r.ctx, c, mebi, -1, nil)
			assert.True(r, errors.Is(err, engine.ErrClosed) || errors.Is(err, engine.ErrAborted) || errors.Is(err, engine.ErrPeerLost), err)
			racers.Wait()
			r.blames(c.Err(), engine.ErrClosed)
		}
	})
}

func TestCloseAfterATimeoutDoesNotWaitForAFrozenRank(t *testing.T) {
	t.Parallel()
	job{size: 2, nodes: 2, config: engine.Config{TLS: true}, long: true}.run(t, func(r *rank) {
		r.works(r.world, 0, 1)
		c := r.dup("c", engine.WithTimeout(50*time.Millisecond))
		r.whileFrozen(1, func() {
			_, err := engine.SendRecv(r.ctx, c, []int{0}, []int{1}, 1, 0, 1, 0)
			r.blames(err, context.DeadlineExceeded, 1)
			r.closesSoon()
		})
	})
}

// closesSoon tells the short wait of Close from its long one, of 30 s.
func (r *rank) closesSoon() {
	start := time.Now()
	r.closeAll()
	assert.Less(r, time.Since(start), 30*time.Second)
}

func TestCloseAfterAFailureDoesNotWaitForAFrozenRank(t *testing.T) {
	job{size: 2, long: true}.onBoth(t, func(r *rank) {
		r.works(r.world, 0, 1)
		r.whileFrozen(1, func() {
			time.AfterFunc(50*time.Millisecond, func() { r.world.Abort(nil) })
			r.blames(engine.Broadcast(r.ctx, r.world, make([]int, mebi), 0), engine.ErrAborted, 0)
			r.closesSoon()
		})
		if r.me == 1 {
			r.blames(r.world.Barrier(r.ctx), engine.ErrAborted, 0)
		}
	})
}

// The rank that exits is done before the others have begun.
func TestExitDoesNotFailWhatTheRankHadClosed(t *testing.T) {
	job{size: 4}.onBoth(t, func(r *rank) {
		open, x := r.dup("open"), slices.Repeat([]uint8{pick[uint8](r, 0, 7, 0)}, 60<<10)
		if r.me == 0 {
			require.NoError(r, engine.Broadcast(r.ctx, r.world, x[:8], 0))
			require.NoError(r, engine.Send(r.ctx, r.world, x, 1, 0))
			require.NoError(r, r.world.Close())
			r.exit()
		}
		r.until("the loss", func() bool { return open.Err() != nil })
		r.blames(open.Err(), engine.ErrPeerLost, 0)
		require.NoError(r, engine.Broadcast(r.ctx, r.world, x[:8], 0))
		assert.EqualValues(r, 7, x[7])
		if r.me == 1 {
			_, err := engine.Recv(r.ctx, r.world, x, 0, 0)
			require.NoError(r, err)
			assert.EqualValues(r, 7, x[len(x)-1])
		}
		r.meet(0)
		r.blames(r.world.Barrier(r.ctx), engine.ErrPeerLost, 0)
		r.meet(0)
	})
}

// The root is frozen until the news has come, so rank 2 still has most of its block to send.
func TestCallSucceedsIfTheRankThatGoesHadFinishedIt(t *testing.T) {
	t.Parallel()
	for name, leave := range map[string]func(*rank){
		"exits":       (*rank).exit,
		"aborts":      func(r *rank) { r.world.Abort(nil) },
		"is mistaken": func(r *rank) { r.blames(engine.Broadcast(r.ctx, r.world, []int{0}, 9), engine.ErrInvalid, 0) },
	} {
		t.Run(name, func(t *testing.T) {
			job{size: 3}.onBoth(t, func(r *rank) {
				require.NoError(r, engine.AllToAll(r.ctx, r.world, make([]int, 3), make([]int, 3))) // makes the links
				r.meet()
				blocks, all := engine.Blocks{Counts: []int{1, 1, mebi}}, make([]int, 2+mebi)
				mine := slices.Repeat([]int{r.me + 1}, blocks.Counts[r.me])
				failed := func() bool { return r.world.Err() != nil }
				switch r.me {
				case 0:
					r.await("started")
					require.NoError(r, engine.GatherV(r.ctx, r.world, nil, mine, blocks, 1))
					leave(r)
				case 1:
					request := engine.IGatherV(r.ctx, r.world, all, mine, blocks, 1)
					r.freeze()
					require.NoError(r, request.Wait())
					assert.Equal(r, []int{1, 2, 3}, slices.Compact(all))
				case 2:
					thaw := r.frozen(1)
					request := engine.IGatherV(r.ctx, r.world, nil, mine, blocks, 1)
					r.post("started", "")
					r.until("the failure", failed)
					thaw()
					require.NoError(r, request.Wait())
				}
				r.until("the failure", failed)
				r.meet(0)
			})
		})
	}
}

func TestCloseSaysWhatAPeerHasNotTaken(t *testing.T) {
	t.Parallel()
	for _, tls := range []bool{false, true} {
		t.Run(fmt.Sprint("tls ", tls), func(t *testing.T) {
			t.Parallel()
			job{size: 2, nodes: 2, config: engine.Config{TLS: tls}, long: true}.run(t, func(r *rank) {
				c, hasty := r.dup("c"), r.dup("hasty", engine.WithTimeout(50*time.Millisecond))
				r.whileFrozen(1, func() {
					for range 4 {
						require.NoError(r, engine.Send(r.ctx, c, make([]byte, 256<<10), 1, 0))
					}
					_, err := hasty.Probe(r.ctx, 1, 0) // which cuts the wait of Close short
					r.blames(err, context.DeadlineExceeded, 1)
					require.NoError(r, hasty.Close(), "nothing was sent on it")
					for _, closing := range []*engine.Comm{c, r.world} {
						err = closing.Close()
						r.blames(err, context.DeadlineExceeded, 1)
						assert.Regexp(r, `^close on "\w+": \d+ bytes that were sent have not been delivered to rank 1`, err.Error())
					}
					r.comms = nil
				})
			})
		})
	}
}
