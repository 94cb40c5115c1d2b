//go:build linux

package faulttest

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine"
)

func TestMismatchNamesRanksValuesAndCallSites(t *testing.T) {
	job{size: 4}.onBoth(t, func(r *rank) {
		c := r.dup("trainer 1")
		for range 40 {
			require.NoError(r, c.Barrier(r.ctx))
		}
		x := make([]float32, pick(r, 2, 409598, 409600))
		blocking, first := func() error { return engine.AllReduce(r.ctx, c, x, x, engine.Sum) }, here()
		request, second := func() error { return engine.IAllReduce(r.ctx, c, x, x, engine.Sum).Wait() }, here()
		err := pick(r, 2, request, blocking)()
		r.blames(err, engine.ErrMismatch, 2)
		want := fmt.Sprintf(`allreduce #41 on "trainer 1": rank 2 passed 409598 float32 (%s), ranks 0,1,3 passed 409600 (%s)`, second, first)
		assert.EqualError(r, err, want)

		assert.EqualError(r, c.Err(), want)
		assert.EqualError(r, c.Barrier(r.ctx), want)
		assert.EqualError(r, engine.Send(r.ctx, c, x, 0, 0), want)
		r.works(r.world, 0, 1, 2, 3)
	})
}

var callSite = regexp.MustCompile(` \(\w+\.go:\d+\)`)

func withoutSites(err error) string { return callSite.ReplaceAllString(fmt.Sprint(err), "") }

func allReduce[T engine.Number](r *rank, c *engine.Comm, n int, op engine.Op) error {
	x := make([]T, n)
	return engine.AllReduce(r.ctx, c, x, x, op)
}

// thenBarrier is for calls in which a rank may only send, and learns later.
func thenBarrier(r *rank, c *engine.Comm, err error) error { return cmp.Or(err, c.Barrier(r.ctx)) }

func TestEveryKindOfMismatch(t *testing.T) {
	cases := []struct {
		call   func(r *rank, c *engine.Comm) error
		blamed []int
		want   string
	}{{
		func(r *rank, c *engine.Comm) error {
			return pick(r, 0, allReduce[int32], allReduce[float32])(r, c, 409600, engine.Sum)
		},
		[]int{0}, `allreduce #1 on "c": rank 0 passed 409600 int32, ranks 1,2,3 passed 409600 float32`,
	}, {
		func(r *rank, c *engine.Comm) error { return allReduce[float32](r, c, pick(r, 3, 0, 8), engine.Sum) },
		[]int{3}, `allreduce #1 on "c": rank 3 passed 0 float32, ranks 0,1,2 passed 8`,
	}, {
		func(r *rank, c *engine.Comm) error {
			return allReduce[int8](r, c, 8, pick(r, 1, engine.Max, engine.Sum))
		},
		[]int{1}, `allreduce #1 on "c": rank 1 passed operator Max, ranks 0,2,3 passed operator Sum`,
	}, {
		func(r *rank, c *engine.Comm) error { return allReduce[int8](r, c, 8+r.me/2, engine.Sum) },
		[]int{0, 1, 2, 3}, `allreduce #1 on "c": ranks 0,1 passed 8 int8, ranks 2,3 passed 9`,
	}, {
		func(r *rank, c *engine.Comm) error {
			if r.me == 0 {
				return allReduce[int8](r, c, 8, engine.Sum)
			}
			return engine.AllGather(r.ctx, c, make([]int8, 32), make([]int8, 8))
		},
		[]int{0}, `allgather #1 on "c": rank 0 called allreduce, ranks 1,2,3 called allgather`,
	}, { // two roots
		func(r *rank, c *engine.Comm) error {
			return thenBarrier(r, c, engine.Broadcast(r.ctx, c, make([]int8, 8), pick(r, 2, 2, 0)))
		},
		[]int{2}, `broadcast #1 on "c": rank 2 passed root 2, ranks 0,1,3 passed root 0`,
	}, { // no root, so no frame reveals it
		func(r *rank, c *engine.Comm) error {
			return engine.Broadcast(r.ctx, c, make([]int8, 8), pick(r, 0, 1, 0))
		},
		[]int{0}, `broadcast #1 on "c": rank 0 passed root 1, ranks 1,2,3 passed root 0`,
	}, { // all only send, and then make no call
		func(r *rank, c *engine.Comm) error {
			_ = engine.Reduce(r.ctx, c, nil, make([]int8, 8), engine.Sum, pick(r, 0, 1, 0))
			r.until("the failure", func() bool { return c.Err() != nil })
			return c.Err()
		},
		[]int{0}, `reduce #1 on "c": rank 0 passed root 1, ranks 1,2,3 passed root 0`,
	}, {
		func(r *rank, c *engine.Comm) error {
			send := []int{0, 0, 0, 0}
			recv := pick(r, 3, []int{0, 4096, 0, 0}, send)
			return thenBarrier(r, c, engine.AllToAllV(r.ctx, c, make([]uint8, 4096), nil, engine.Blocks{Counts: recv}, engine.Blocks{Counts: send}))
		},
		[]int{1, 3}, `alltoallv #1 on "c": rank 1 sends 0 uint8 to rank 3, which expects 4096`,
	}, {
		func(r *rank, c *engine.Comm) error {
			_, err := engine.SendRecv(r.ctx, c, make([]int8, pick(r, 1, mebi-1, mebi)), make([]int8, mebi), r.me^1, 7, r.me^1, 7)
			return thenBarrier(r, c, err)
		},
		[]int{0, 1}, `recv on "c": rank 0 sent 1048576 int8 with tag 7, and rank 1 has room for 1048575 int8`,
	}}
	job{size: 4}.onBoth(t, func(r *rank) {
		for _, tc := range cases {
			err := tc.call(r, r.dup("c"))
			assert.Equal(r, tc.want, withoutSites(err))
			r.blames(err, engine.ErrMismatch, tc.blamed...)
		}
	})
}

func TestMismatchIsFoundWhenTheOddRankComesLate(t *testing.T) {
	job{size: 3, long: true}.onBoth(t, func(r *rank) {
		time.Sleep(pick(r, 0, 2*aWhile, 0))
		r.blames(engine.Broadcast(r.ctx, r.world, make([]int8, 8), pick(r, 0, 1, 0)), engine.ErrMismatch, 0)
	})
}

// The ranks whose call succeeds leave at once, so none of them can be asked.
func TestMismatchBlamesTheMinorityAfterTheOthersHaveClosed(t *testing.T) {
	t.Parallel()
	x := make([]int8, 9)
	for name, tc := range map[string]struct {
		call   func(r *rank) error
		waiter int
		want   string
	}{
		"count": {
			func(r *rank) error { return engine.Broadcast(r.ctx, r.world, x[:pick(r, 2, 9, 8)], 0) },
			2, `broadcast #2 on "world": rank 2 passed 9 int8, ranks 0,1,3 passed 8`,
		},
		"root": {
			func(r *rank) error { return engine.Broadcast(r.ctx, r.world, x, pick(r, 2, 1, 0)) },
			2, `broadcast #2 on "world": rank 2 passed root 1, ranks 0,1,3 passed root 0`,
		},
		"sender": {
			func(r *rank) error { return engine.Reduce(r.ctx, r.world, x, x, pick(r, 2, engine.Min, engine.Sum), 0) },
			0, `reduce #2 on "world": rank 2 passed operator Min, ranks 0,1,3 passed operator Sum`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			job{size: 4}.onBoth(t, func(r *rank) {
				each := engine.Blocks{Counts: []int{1, 1, 1, 1}} // with all links made, no sender has to wait
				require.NoError(r, engine.AllToAllV(r.ctx, r.world, x[:4], x[4:8], each, each))
				if r.me != tc.waiter {
					require.NoError(r, tc.call(r))
					require.NoError(r, r.world.Close())
				}
				if r.meet(); r.me == tc.waiter {
					assert.Equal(r, tc.want, withoutSites(tc.call(r)))
				}
			})
		})
	}
}

// Rank 0 would give the verdict.
func TestMismatchIsFoundWithoutRank0(t *testing.T) {
	job{size: 3, hasty: true, long: true}.onBoth(t, func(r *rank) {
		r.whileFrozen(0, func() { r.blames(allReduce[int8](r, r.world, 8+r.me, engine.Sum), engine.ErrMismatch, 1, 2) })
		r.blames(r.world.Barrier(r.ctx), engine.ErrMismatch, 1, 2)
	})
}

func TestMismatchInALargeGroup(t *testing.T) {
	job{size: 20}.onBoth(t, func(r *rank) {
		err := allReduce[float32](r, r.dup("one"), pick(r, 13, 9, 8), engine.Sum)
		assert.Equal(r, `allreduce #1 on "one": rank 13 passed 9 float32, ranks 0-12,14-19 passed 8`, withoutSites(err))
		r.blames(engine.Broadcast(r.ctx, r.dup("silent"), make([]int8, 8), pick(r, 5, 6, 5)), engine.ErrMismatch, 5)
	})
}

func TestInvalidCollectiveFailsAllAndInvalidMessageOnlyItself(t *testing.T) {
	job{size: 3}.onBoth(t, func(r *rank) {
		c := r.dup("c")
		r.blames(engine.Send(r.ctx, c, []int{1}, 3, 0), engine.ErrInvalid, r.me)
		r.works(c, 0, 1, 2)
		r.meet()
		overlapping := engine.Blocks{Counts: []int{2, 2, 2}, Offsets: pick(r, 1, []int{0, 1, 4}, nil)}
		r.blames(engine.AllGatherV(r.ctx, c, make([]int, 6), make([]int, 2), overlapping), engine.ErrInvalid, 1)
		r.works(r.world, 0, 1, 2)
	})
}

func TestLocalFactsDoNotChooseTheAlgorithm(t *testing.T) {
	env := func(rank int) []string {
		return []string{fmt.Sprint("GOMAXPROCS=", 1<<rank), "GODEBUG=cpu.avx2=" + []string{"on", "off"}[rank%2]}
	}
	job{size: 4, env: env}.onBoth(t, func(r *rank) {
		for n := 2; n <= 4*mebi; n *= 8 {
			x := slices.Repeat([]float32{float32(r.me)}, n)
			require.NoError(r, engine.AllReduce(r.ctx, r.world, x, x, engine.Sum))
			require.Equal(r, []float32{6}, slices.Compact(x))
		}
		r.config.Reproducible = r.me == 2
		_, err := engine.Init(r.ctx, r.config)
		r.blames(err, engine.ErrMismatch, 2)
		assert.ErrorContains(r, err, "LBCOMM_REPRODUCIBLE")
	})
}
