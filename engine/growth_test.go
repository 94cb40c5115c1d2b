package engine_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/async"
	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/comm"
	"github.com/lbcomm/lbcomm/internal/config"
	"github.com/lbcomm/lbcomm/internal/core/watch"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

// The slow run takes billions of steps if a search or a removal costs as much as the backlog is long.
func TestBacklogsAreReceivedInAnyOrderAndCancelled(t *testing.T) {
	n := 2_000
	if testkit.Slow() {
		n = 32_000
	}
	require.NoError(t, engine.RunLocal(testkit.Context(t), 3, engine.Config{}, func(ctx context.Context, c *engine.Comm) error {
		values, requests := make([]int32, n), make([]*async.Request, n)
		if c.Rank() > 0 {
			for tag := range values {
				values[tag] = int32(c.Rank()*n + tag)
				requests[tag] = engine.ISend(ctx, c, values[tag:][:1], 0, tag)
			}
			return async.WaitAll(requests...)
		}
		for from := 1; from <= 2; from++ { // the last tag of each has the whole backlog before it
			for tag := n - 1; tag >= 0; tag-- {
				if _, err := engine.Recv(ctx, c, values[:1], from, tag); err != nil || values[0] != int32(from*n+tag) {
					return errors.Join(err, fmt.Errorf("tag %d of rank %d brought %d", tag, from, values[0]))
				}
			}
		}
		cancellable, cancel := context.WithCancel(ctx)
		for tag := range requests {
			requests[tag] = engine.IRecv(cancellable, c, values[tag:][:1], 0, tag, nil)
		}
		cancel()
		for _, r := range slices.Backward(requests) {
			if err := r.Wait(); !errors.Is(err, context.Canceled) {
				return errors.Join(err, errors.New("a receive was not cancelled"))
			}
		}
		return nil
	}))
}

func TestManyWaitingCommunicatorsLeaveTheBlameRight(t *testing.T) {
	n := 200
	if testkit.Slow() {
		n = 1000
	}
	entered, timedOut := make(chan struct{}), make(chan struct{})
	// A loaded machine needs more than the default, but answers that the other waits have starved still come too late.
	patient := comm.Options{Patience: watch.Patience{Answer: 2 * time.Second}}
	require.NoError(t, comm.RunLocal(testkit.Context(t), 3, config.Config{}, patient, func(ctx context.Context, world *comm.Comm) error {
		c, comms := (*engine.Comm)(world), make([]*engine.Comm, n)
		for i := range comms {
			var err error
			if comms[i], err = c.Dup(ctx); err != nil {
				return err
			}
		}
		if c.Rank() == 2 {
			<-timedOut
		}
		var barriers []*async.Request
		for _, dup := range comms[1:] {
			barriers = append(barriers, dup.IBarrier(ctx))
		}
		if c.Rank() == 1 {
			doomed := comms[0].IBarrier(ctx)
			close(entered)
			assert.ErrorIs(t, doomed.Wait(), context.DeadlineExceeded)
		}
		if c.Rank() == 0 {
			<-entered
			short, pass := testkit.DeadlineOnDemand()
			doomed := comms[0].IBarrier(short)
			time.AfterFunc(300*time.Millisecond, pass)
			failure, ok := errors.AsType[*engine.OpError](doomed.Wait())
			close(timedOut)
			if assert.True(t, ok) {
				assert.Equal(t, []int{2}, failure.Ranks)
				assert.ErrorContains(t, failure, "rank 2 is alive but has not entered call #1")
			}
		}
		return async.WaitAll(barriers...)
	}))
}
