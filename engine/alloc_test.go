package engine_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

// allocOn returns memory from Alloc on the ranks of a mask, and from the heap on
// the others. It starts off the allocation's first element.
func allocOn(t *testing.T, c *engine.Comm, mask, n int) []int32 {
	if mask>>c.Rank()&1 == 0 {
		return make([]int32, n)
	}
	buf, err := engine.Alloc[int32](c, n+1)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, engine.Free(c, buf)) })
	return buf[1:]
}

func TestCollectivesOnAllocatedMemory(t *testing.T) {
	const short, beyondCache = 70_001, 16 << 20 / 4
	value := func(round, rank, i int) int32 { return int32(round*1_000_003 + rank*7919 + i) }
	jobs := []struct{ ranks, mask, block int }{{2, 0b11, short}, {2, 0b01, short}, {3, 0b111, short}, {5, 0b10110, short}, {3, 0b101, beyondCache/3 + 1}}
	if testkit.Race || !testkit.Slow() { // under the race detector, no copy bypasses the cache
		jobs = jobs[:4]
	}
	for _, job := range jobs {
		n, block := job.ranks, job.block
		sum := func(round, i int) (total int32) {
			for rank := range n {
				total += value(round, rank, i)
			}
			return total
		}
		err := engine.RunLocal(testkit.Context(t), n, engine.Config{}, func(ctx context.Context, c *engine.Comm) error {
			me := c.Rank()
			a, b := allocOn(t, c, job.mask, n*block), allocOn(t, c, job.mask, n*block)
			own := a[me*block:][:block]
			exchanged := func(round, i int) int32 { return value(round, i/block, me*block+i%block) }
			calls := []struct {
				name string
				run  func() error
				out  []int32
				want func(round, i int) int32
			}{
				{"allreduce", func() error { return engine.AllReduce(ctx, c, b, a, engine.Sum) }, b, sum},
				{"allreduce in place", func() error { return engine.AllReduce(ctx, c, a, a, engine.Sum) }, a, sum},
				{"short allreduce in place", func() error { return engine.AllReduce(ctx, c, a[:999], a[:999], engine.Sum) }, a[:999], sum},
				{"broadcast", func() error { return engine.Broadcast(ctx, c, a, 1) }, a, func(round, i int) int32 { return value(round, 1, i) }},
				{"allgather", func() error { return engine.AllGather(ctx, c, a, own) }, a, func(round, i int) int32 { return value(round, i/block, i) }},
				{"reducescatter", func() error { return engine.ReduceScatter(ctx, c, own, a, engine.Sum) }, own, func(round, i int) int32 { return sum(round, me*block+i) }},
				{"alltoall", func() error { return engine.AllToAll(ctx, c, b, a) }, b, exchanged},
				{"alltoall in place", func() error { return engine.AllToAll(ctx, c, a, a) }, a, exchanged},
			}
			// Refilling at once catches a call that ends while a peer still reads.
			for round, call := range calls {
				for i := range a {
					a[i] = value(round, me, i)
				}
				if err := call.run(); err != nil {
					return err
				}
				for i, got := range call.out {
					if want := call.want(round, i); got != want {
						return fmt.Errorf("%s: rank %d has %d at %d, want %d", call.name, me, got, i, want)
					}
				}
			}
			return nil
		})
		require.NoError(t, err, "%+v", job)
	}
}

// A root that gives up a broadcast may reuse its buffer, so a peer that comes
// late must never take what is there by then for the result.
func TestRevokedZeroCopySendIsNoResult(t *testing.T) {
	t.Parallel()
	scribbled := make(chan struct{})
	err := engine.RunLocal(testkit.Context(t), 2, engine.Config{}, func(ctx context.Context, c *engine.Comm) error {
		dup, err := c.Dup(ctx)
		if err != nil {
			return err
		}
		buf := allocOn(t, c, 0b01, 10_000)
		if c.Rank() == 0 {
			defer close(scribbled)
			copy(buf, slices.Repeat([]int32{1}, len(buf)))
			request := engine.IBroadcast(ctx, dup, buf, 0)
			err := dup.Close() // tells nobody, so only the revoked zero-copy send can
			_ = request.Wait()
			clear(buf)
			return err
		}
		<-scribbled
		// The watchdog may have copied the frame in time, and then it is right.
		if err := engine.Broadcast(ctx, dup, buf, 0); err == nil && slices.Contains(buf, 0) {
			return errors.New("the broadcast succeeded with the root's later data")
		} else if err != nil && !errors.Is(err, engine.ErrPeerLost) {
			return err
		}
		return nil
	})
	require.NoError(t, err)
}

func TestAllocAndFree(t *testing.T) {
	c, err := engine.Init(testkit.Context(t), engine.Config{Size: 1})
	require.NoError(t, err)
	for _, n := range []int{-1, math.MaxInt} {
		_, err := engine.Alloc[float64](c, n)
		require.ErrorIs(t, err, engine.ErrInvalid)
	}
	require.ErrorIs(t, engine.Free(c, make([]byte, 1)), engine.ErrInvalid)

	first, err := engine.Alloc[byte](c, 5000)
	require.NoError(t, err)
	kept, err := engine.Alloc[byte](c, 1)
	require.NoError(t, err)
	first[4999], kept[0] = 1, 2
	require.ErrorIs(t, engine.Free(c, first[1:]), engine.ErrInvalid)
	require.NoError(t, engine.Free(c, first))
	reused, err := engine.Alloc[byte](c, 5000)
	require.NoError(t, err)
	require.Equal(t, make([]byte, 5000), reused)
	require.NoError(t, engine.Free(c, reused))
	require.ErrorIs(t, engine.Free(c, reused), engine.ErrInvalid)

	require.NoError(t, c.Close())
	_, err = engine.Alloc[byte](c, 1)
	require.ErrorIs(t, err, engine.ErrClosed)
	require.Equal(t, []byte{2}, kept)
	require.NoError(t, engine.Free(c, kept))
}
