//go:build linux

package faulttest

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/async"
	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

func TestFastSenderIsHeldBack(t *testing.T) {
	job{size: 2, long: true}.onBoth(t, func(r *rank) {
		const calls = 1000
		x := make([]int32, 8<<10)
		for _, move := range []func() error{
			func() error { return engine.Broadcast(r.ctx, r.world, x, 0) },
			func() (err error) {
				if r.me == 0 {
					return engine.Send(r.ctx, r.world, x, 1, 0)
				}
				_, err = engine.Recv(r.ctx, r.world, x, 0, 0)
				return err
			},
		} {
			heap := liveHeap()
			r.meet()
			var made atomic.Int32
			var mover sync.WaitGroup
			moveAll := func() {
				for ; made.Load() < calls; made.Add(1) {
					x[0] = pick(r, 0, made.Load(), -1)
					if !assert.NoError(r, move()) || !assert.Equal(r, made.Load(), x[0]) {
						return
					}
				}
			}
			if r.me == 0 {
				mover.Go(moveAll)
			}
			// The receiver drains its links while it waits for something else.
			aside := engine.IRecv(r.ctx, r.world, []int8{}, r.me, 1, nil)
			time.Sleep(aWhile)
			assert.LessOrEqual(r, made.Load(), int32(5*mebi/4/(4*len(x))))
			assert.Less(r, liveHeap()-heap, 3*mebi)
			require.NoError(r, async.WaitAll(aside, engine.ISend(r.ctx, r.world, []int8{}, r.me, 1)))
			if r.meet(); r.me == 1 {
				mover.Go(moveAll)
			}
			mover.Wait()
		}
	})
}

// More messages wait than the receiver keeps note of.
func TestBacklogOfMessagesIsBoundedAndInOrder(t *testing.T) {
	testkit.SkipUnlessSlow(t)
	t.Parallel()
	job{size: 2, nodes: 2}.run(t, func(r *rank) {
		numbers := make([]int32, 75_000)
		requests := make([]*async.Request, len(numbers))
		if r.me == 0 {
			for i := range numbers {
				numbers[i] = int32(i)
				requests[i] = engine.ISend(r.ctx, r.world, numbers[i:i+1], 1, 0)
			}
		}
		require.NoError(r, r.world.Barrier(r.ctx))
		if r.me == 1 {
			assert.Less(r, liveHeap(), 20*mebi)
			for i := range numbers {
				requests[i] = engine.IRecv(r.ctx, r.world, numbers[i:i+1], 0, 0, nil)
			}
		}
		require.NoError(r, async.WaitAll(requests...))
		assert.True(r, slices.IsSorted(numbers))
		assert.Len(r, slices.Compact(numbers), len(requests))
	})
}

func TestRequestsAdvanceWhileNobodyWaits(t *testing.T) {
	job{size: 3}.onBoth(t, func(r *rank) {
		x, sent, got := slices.Repeat([]int{1}, mebi/4), slices.Repeat([]int{r.me}, mebi/4), make([]int, mebi/4)
		for _, req := range []*async.Request{
			engine.IAllReduce(r.ctx, r.world, x, x, engine.Sum),
			engine.ISend(r.ctx, r.world, sent, (r.me+1)%3, 0),
			engine.IRecv(r.ctx, r.world, got, engine.AnySource, 0, nil),
		} {
			<-req.Done()
			require.NoError(r, req.Wait())
		}
		assert.Equal(r, []int{3}, slices.Compact(x))
		assert.Equal(r, []int{(r.me + 2) % 3}, slices.Compact(got))
	})
}

func TestCommunicatorsAdvanceIndependently(t *testing.T) {
	job{size: 2}.onBoth(t, func(r *rank) {
		comms := []*engine.Comm{r.dup("A"), r.dup("B")}
		x := [][]int{slices.Repeat([]int{1}, 2*mebi), slices.Repeat([]int{2}, 2*mebi)}
		start := func(i int) *async.Request { return engine.IAllReduce(r.ctx, comms[i], x[i], x[i], engine.Sum) }
		first := start(r.me)
		if r.me == 0 { // B ends while A has used up its credit and cannot
			require.NoError(r, start(1).Wait())
			r.post("B ended", "")
		} else {
			r.await("B ended")
			require.NoError(r, start(0).Wait())
		}
		require.NoError(r, first.Wait())
		assert.Equal(r, [][]int{{2}, {4}}, [][]int{slices.Compact(x[0]), slices.Compact(x[1])})
	})
}

func TestManyGoroutinesShareARank(t *testing.T) {
	job{size: 3}.onBoth(t, func(r *rank) {
		const goroutines, rounds = 8, 30
		var workers sync.WaitGroup
		for id := range goroutines {
			own := r.dup(fmt.Sprint(id))
			workers.Go(func() {
				for round := range rounds {
					x := slices.Repeat([]int{id + round}, 1<<(round%15))
					assert.NoError(r, engine.AllReduce(r.ctx, own, x, x, engine.Sum))
					assert.Equal(r, []int{3 * (id + round)}, slices.Compact(x))
				}
				assert.NoError(r, own.Close())
			})
		}
		for id := range goroutines {
			workers.Go(func() {
				for round := range rounds {
					x := slices.Repeat([]int{id + round}, 1<<(round%15))
					got := make([]int, len(x))
					_, err := engine.SendRecv(r.ctx, r.world, got, x, (r.me+2)%3, id, (r.me+1)%3, id)
					assert.NoError(r, err)
					assert.Equal(r, []int{id + round}, slices.Compact(got))
					assert.NoError(r, r.world.Barrier(r.ctx)) // equal calls are in the same order, whoever makes them
				}
			})
		}
		workers.Wait()
		assert.EqualValues(r, goroutines*rounds, r.world.Stats().Barriers)
	})
}

// Equal calls are in the same order, whichever goroutine makes them.
func TestConcurrentDupsAreTheSameCommunicatorsEverywhere(t *testing.T) {
	job{size: 2, env: func(int) []string { return []string{"GOMAXPROCS=8"} }}.onBoth(t, func(r *rank) {
		dups := make([]*engine.Comm, 200)
		var workers sync.WaitGroup
		for i := range dups {
			workers.Go(func() {
				c, err := r.world.Dup(r.ctx)
				name := []int{i}
				assert.NoError(r, errors.Join(err, engine.Broadcast(r.ctx, c, name, 0)))
				dups[name[0]] = c
			})
		}
		workers.Wait()
		r.meet()
		for i, c := range dups {
			if r.keep(c, nil); r.me == 0 {
				c.Abort(fmt.Errorf("<%d>", i))
			}
			assert.ErrorContains(r, c.Barrier(r.ctx), fmt.Sprintf("<%d>", i))
		}
	})
}

func TestMoreRanksThanCores(t *testing.T) {
	job{size: 8, env: func(int) []string { return []string{"GOMAXPROCS=1"} }}.onBoth(t, func(r *rank) {
		for range slices.Max(testkit.Cases([]int{100}, 1000)) {
			require.NoError(r, r.world.Barrier(r.ctx))
		}
		if r.me == 3 {
			time.Sleep(aWhile)
			r.post("awake", "")
		}
		require.NoError(r, r.world.Barrier(r.ctx))
		assert.True(r, r.posted("awake"))
	})
}

func TestFailuresCrossEncryptedLinksBetweenNodes(t *testing.T) {
	t.Parallel()
	job{size: 4, nodes: 2, config: engine.Config{TLS: true}}.run(t, func(r *rank) {
		r.works(r.world, 0, 1, 2, 3)
		r.blames(allReduce[int](r, r.dup("c"), pick(r, 3, 9, 8), engine.Sum), engine.ErrMismatch, 3)
		r.meet()
		r.blames(r.loop(r.ctx, r.world, mebi, 0, r.die), engine.ErrPeerLost, 0)
		r.works(r.keep(r.world.Shrink(r.ctx)), 1, 2, 3)
	})
}
