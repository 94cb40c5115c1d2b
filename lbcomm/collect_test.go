package lbcomm_test

import (
	"context"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/async"
	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/grid"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
	"github.com/lbcomm/lbcomm/lbcomm"
)

func liveHeap() int {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestWhatNobodyCanReachIsFreed(t *testing.T) {
	const rounds = 100 // which would keep 30 MB
	run(t, 2, func(r rank) {
		trainer, row := r.Trainer(), r.TrainerGrid().RowComm()
		r.meet()
		before := liveHeap()
		for range rounds {
			require.NoError(r, r.SplitTrainers(r.ctx, 2, 0))
			require.NoError(r, r.SplitTrainerGrid(r.ctx, lbcomm.SubgridConfig{Async: true}))
			require.NoError(r, r.Trainer().Barrier(r.ctx))
			require.NoError(r, errorOf(r.World().Dup(r.ctx)))
			require.NoError(r, errorOf(grid.New(r.ctx, r.World(), 0)))
		}
		for liveHeap() > before+2<<20 {
			require.NoError(r, r.ctx.Err(), "%d bytes are kept", liveHeap()-before)
			time.Sleep(10 * time.Millisecond)
		}
		assert.EqualValues(r, rounds, r.Stats().TrainerBarriers)
		assert.Equal(r, []int{0, 1}, r.members(trainer))
		assert.Equal(r, []int{0, 1}, r.members(row))
	})
}

// Rank 0 drops each communicator as it starts its last call on it.
func TestCallsOutliveTheirLastHandle(t *testing.T) {
	testkit.SkipUnlessSlow(t)
	t.Parallel()
	run(t, 2, func(r rank) {
		dup := func() *engine.Comm {
			c, err := r.World().Dup(r.ctx)
			require.NoError(r, err)
			return c
		}
		x := []int{0}
		for _, receive := range []func(*engine.Comm) error{
			func(c *engine.Comm) error { return errorOf(engine.Recv(r.ctx, c, x, 1, 0)) },
			func(c *engine.Comm) error { return engine.IRecv(r.ctx, c, x, 1, 0, nil).Wait() },
			func(c *engine.Comm) error { return errorOf(engine.SendRecv(r.ctx, c, x, nil, 1, 0, 1, 0)) },
		} {
			if r.me == 0 {
				assert.NoError(r, receive(dup()))
				continue
			}
			c := dup()
			for range 5 {
				runtime.GC()
				time.Sleep(10 * time.Millisecond)
			}
			require.NoError(r, engine.Send(r.ctx, c, x, 0, 0))
			assert.Equal(r, []int{0}, r.blamed(r.barrierUntilCollected(c), engine.ErrPeerLost), "once the call has ended, it is closed")
		}
	})
}

// barrierUntilCollected collects garbage until a barrier on c ends.
func (r rank) barrierUntilCollected(c *engine.Comm) error {
	never := c.IBarrier(r.ctx)
	for done := false; !done; done, _ = never.Test() {
		runtime.GC()
		time.Sleep(10 * time.Millisecond)
	}
	return never.Wait()
}

// Rank 1 listens for a message that rank 0 has found no need to send.
func TestAReceiveOutlastsItsSendersHandle(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(context.Context, *lbcomm.Manager){
		"close":  func(_ context.Context, m *lbcomm.Manager) { _ = m.Close() },
		"shrink": func(ctx context.Context, m *lbcomm.Manager) { _, _ = m.Shrink(ctx) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			run(t, 2, func(r rank) {
				m, err := lbcomm.New(r.ctx, r.World())
				require.NoError(r, err)
				defer m.Close()
				stop, err := m.World().Dup(r.ctx)
				require.NoError(r, err)
				other, err := m.World().Dup(r.ctx)
				require.NoError(r, err)
				if r.me == 0 {
					require.NoError(r, r.World().Barrier(r.ctx))
					end(r.ctx, m)
					require.NoError(r, r.World().Barrier(r.ctx))
					return
				}
				listening := []*async.Request{
					engine.IRecv(r.ctx, stop, []int{0}, 0, 0, nil),
					engine.IRecv(r.ctx, stop, []int{0}, engine.AnySource, 0, nil),
				}
				require.ErrorIs(r, r.barrierUntilCollected(other), engine.ErrPeerLost)
				poll, cancel := context.WithTimeout(r.ctx, time.Second)
				defer cancel()
				assert.ErrorIs(r, errorOf(stop.Probe(poll, 0, 0)), context.DeadlineExceeded)
				for _, request := range listening {
					done, err := request.Test()
					assert.False(r, done, "%v", err)
				}
				require.NoError(r, r.World().Barrier(r.ctx))
				for _, request := range listening {
					assert.Equal(r, []int{0}, r.blamed(request.Wait(), engine.ErrPeerLost), "once its Manager has ended")
				}
				end(r.ctx, m)
				require.NoError(r, r.World().Barrier(r.ctx))
			})
		})
	}
}

// Rank 1 gets an error that blames rank 2, and drops a communicator on which rank 0 waits.
func TestDroppingOnAnErrorIsNotBlamed(t *testing.T) {
	run(t, 3, func(r rank) {
		low, err := r.World().Split(r.ctx, r.me/2, 0)
		require.NoError(r, err)
		high, err := r.World().Split(r.ctx, (r.me+1)/2, 0)
		require.NoError(r, err)
		switch r.me {
		case 0:
			assert.Equal(r, []int{2}, r.blamed(r.barrierUntilCollected(low), engine.ErrPeerLost))
		case 1:
			assert.ErrorIs(r, high.Barrier(r.ctx), engine.ErrAborted)
			runtime.KeepAlive(low)
		case 2:
			high.Abort(nil)
		}
		require.NoError(r, r.World().Barrier(r.ctx))
	})
}
