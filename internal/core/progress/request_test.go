package progress

import (
	"cmp"
	"context"
	"errors"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/future"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

// linked returns the two sides of a world whose link is up.
func linked(t *testing.T, tcpOnly bool) (a, b *Group) {
	jobs, ctx := pairOfJobs(t), testkit.Context(t)
	a, b = openWorld(jobs[0], tcpOnly), openWorld(jobs[1], tcpOnly)
	t.Cleanup(func() { assert.NoError(t, errors.Join(a.Close(), b.Close())) })
	require.NoError(t, run(ctx, a, bytesCall(call.Send, 1, nil)))
	require.NoError(t, run(ctx, b, bytesCall(call.Recv, 0, nil)))
	return a, b
}

// A rank whose lock the test holds makes no progress, so its peer has only what was sent ahead.
func TestQueuedRequestsSendBeforeTheirTurn(t *testing.T) {
	for _, tcpOnly := range []bool{false, true} {
		a, b := linked(t, tcpOnly)
		ctx, values := testkit.Context(t), []byte{1, 2, 3, 4, 5, 6, 7, 8}
		var requests []*future.Future
		for i := range values {
			requests = append(requests, a.Start(ctx, bytesCall(call.AllReduce, 0, values[i:][:1]), nil))
		}
		_, _ = requests[0].Test()
		a.e.mu.Lock()
		for i := range values {
			sum := []byte{10}
			assert.NoError(t, run(ctx, b, bytesCall(call.AllReduce, 0, sum)))
			assert.EqualValues(t, 11+i, sum[0])
		}
		a.e.mu.Unlock()
		for _, r := range requests {
			assert.NoError(t, r.Wait())
		}
		assert.Equal(t, []byte{11, 12, 13, 14, 15, 16, 17, 18}, values)
	}
}

func TestRequestIsNotSentAheadOfOneThatWritesItsInput(t *testing.T) {
	a, b := linked(t, false)
	ctx := testkit.Context(t)
	sums := [][]byte{{1}, {1}}
	var requests []*future.Future
	for rank, g := range []*Group{a, b} {
		for _, verb := range []call.Verb{call.AllReduce, call.AllReduce, call.Broadcast} {
			requests = append(requests, g.Start(ctx, bytesCall(verb, 0, sums[rank]), nil))
		}
	}
	for _, r := range requests {
		assert.NoError(t, r.Wait())
	}
	assert.Equal(t, [][]byte{{4}, {4}}, sums)
}

func TestHeldFramesLeaveWithoutAnotherCall(t *testing.T) {
	a, b := linked(t, true)
	ctx := testkit.Context(t)
	a.e.mu.Lock()
	a.peerAt(1).burst.until, a.burst.until = math.MaxInt64, math.MaxInt64
	a.e.mu.Unlock()
	a.Start(ctx, bytesCall(call.Send, 1, []byte{1}), nil)
	a.Start(ctx, bytesCall(call.Broadcast, 0, []byte{2}), nil)
	got := make([]byte, 2)
	assert.NoError(t, run(ctx, b, bytesCall(call.Recv, 0, got[:1])))
	assert.NoError(t, run(ctx, b, bytesCall(call.Broadcast, 0, got[1:])))
	assert.Equal(t, []byte{1, 2}, got)
}

func TestSweepVisitsNoGroupThatOnlyWaits(t *testing.T) {
	a, b := linked(t, false)
	ctx := testkit.Context(t)
	var requests []*future.Future
	var others []*Group
	for range 100 {
		pair := [2]*Group{a.Derive(0), b.Derive(0)}
		for rank, g := range pair {
			g.Open(Membership{Rank: rank, Members: []int{0, 1}})
			g.Connect([]uint32{pair[0].Context(), pair[1].Context()}, nil)
			defer func() { assert.NoError(t, g.Release()) }()
		}
		requests = append(requests, pair[0].Start(ctx, bytesCall(call.Recv, 1, nil), nil), pair[0].Start(ctx, &call.Spec{Verb: call.Barrier}, nil))
		others = append(others, pair[1])
	}
	assert.NoError(t, run(ctx, b, bytesCall(call.Send, 0, nil)))
	for waiting := false; !waiting; { // the barriers' own frames wait for room at first
		require.NoError(t, ctx.Err())
		for _, g := range []*Group{b, a} {
			g.e.mu.Lock()
			g.e.fullSweep()
			waiting = len(g.e.runnable) == 0
			g.e.mu.Unlock()
		}
	}
	for _, g := range others {
		assert.NoError(t, errors.Join(run(ctx, g, bytesCall(call.Send, 0, nil)), run(ctx, g, &call.Spec{Verb: call.Barrier})))
	}
	for _, r := range requests {
		<-r.Done()
		assert.NoError(t, r.Err())
	}
}

func TestCancelledRequestEndsWhoeverWatchesIt(t *testing.T) {
	a, _ := linked(t, false)
	for name, wait := range map[string]func(*future.Future){
		"Wait":    func(f *future.Future) { _ = f.Wait() },
		"Done":    func(f *future.Future) { <-f.Done() },
		"Channel": func(f *future.Future) { <-f.Channel() },
		"Test":    func(f *future.Future) { _, _ = f.Test() },
	} {
		ctx, cancel := context.WithCancel(t.Context())
		request := a.Start(ctx, bytesCall(call.Recv, 1, nil), nil)
		cancel()
		wait(request)
		assert.ErrorIs(t, request.Err(), context.Canceled, name)
	}
}

func TestRequestsAllocateNextToNothing(t *testing.T) {
	a, b := linked(t, false)
	ctx, in, out := testkit.Context(t), bytesCall(call.Recv, 0, make([]byte, 8)), bytesCall(call.Send, 1, make([]byte, 8))
	assert.Zero(t, testing.AllocsPerRun(1000, func() { // it rounds down
		received := b.Start(ctx, in, nil)
		if err := cmp.Or(a.Start(ctx, out, nil).Wait(), received.Wait()); err != nil {
			t.Error(err)
		}
	}))
}
