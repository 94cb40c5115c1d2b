package cuda_test

import (
	"errors"
	"runtime"
	"slices"
	"testing"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/engine/cuda"
	"github.com/lbcomm/lbcomm/internal/gpu/driver"
	"github.com/lbcomm/lbcomm/internal/testing/fakegpu"
	"github.com/lbcomm/lbcomm/internal/testing/gputest"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

func TestMappingsAreCachedUntilTheirMemoryIsFreed(t *testing.T) {
	machine := gputest.UseFake(t)
	gputest.Goroutines(t, reproducible, oneNode(0, 1), func(r *gputest.Rank) {
		kept := alloc(r, 100)
		sum(r, kept)
		before := countsOnAll(r, machine)
		for i := range 5 {
			x := alloc(r, 100)
			sum(r, kept.Slice(i, 100))
			sum(r, x)
			require.NoError(r, x.Free())
		}
		after := countsOnAll(r, machine)
		assert.Equal(r, 5, after.Imports-before.Imports)
		assert.Equal(r, before.BytesInUse, after.BytesInUse)

		// The communicator has no part in it.
		r.Comm.Abort(nil)
		require.NoError(r, kept.Free())
	})
	assert.Zero(t, machine.Counts().FreedWhileMapped)
}

func TestMemoryThatAnotherLibraryFreesIsUnmapped(t *testing.T) {
	machine := gputest.UseFake(t)
	gputest.Goroutines(t, reproducible, oneNode(0, 1), func(r *gputest.Rank) {
		sum(r, alloc(r, 1))
		before := countsOnAll(r, machine)
		x, free := r.Foreign(100)
		sum(r, x)
		free()
		require.NoError(r, r.Comm.Barrier(r.Ctx))
		for machine.Counts().BytesInUse > before.BytesInUse {
			require.NoError(r, r.Ctx.Err())
			time.Sleep(time.Millisecond)
		}
		require.NoError(r, r.Comm.Barrier(r.Ctx))
	})
}

func TestFreeFollowsTheStreamsWithoutWaiting(t *testing.T) {
	machine := gputest.UseFake(t)
	gputest.Goroutines(t, reproducible, oneNode(0), func(r *gputest.Rank) {
		for _, s := range []*cuda.Stream{r.NewStream(), r.Device.WrapStream(0)} {
			kept := alloc(r, 10)
			before, x := countsOnAll(r, machine), r.Filled(10, 5)
			resume := machine.Pause()
			require.NoError(r, errors.Join(cuda.Copy(kept, x, s), x.Free()))
			assert.ErrorContains(r, cuda.Copy(kept, cuda.Wrap[float32](r.Device, x.Ptr(), 10), s), "has been freed")
			resume()
			assert.Equal(r, before.BytesInUse, countsOnAll(r, machine).BytesInUse)
			require.NoError(r, s.Sync(r.Ctx))
			r.RequireAll(kept, 5)
		}
	})
}

func TestAllocWaitsForWhatHasBeenFreed(t *testing.T) {
	gputest.UseFake(t)
	gputest.Goroutines(t, reproducible, oneNode(0), func(r *gputest.Rank) {
		for range 2 {
			require.NoError(r, alloc(r, fakegpu.Capacity/4*5/8).Free())
		}
	})
}

// lateCopier is a driver that reads an upload's memory only when it is asked about the stream.
type lateCopier struct {
	driver.Context
	source    weak.Pointer[byte]
	collected *bool
}

func (c *lateCopier) Upload(_ driver.Ptr, src []byte, _ driver.Stream) error {
	c.source = weak.Make(&src[0])
	return nil
}

func (c *lateCopier) StreamDone(s driver.Stream) (bool, error) {
	if c.source != (weak.Pointer[byte]{}) {
		runtime.GC()
		*c.collected, c.source = c.source.Value() == nil, weak.Pointer[byte]{}
	}
	return c.Context.StreamDone(s)
}

func TestUploadKeepsItsSourceAlive(t *testing.T) {
	gputest.UseFake(t)
	collected := true
	gputest.Goroutines(t, reproducible, oneNode(0), func(r *gputest.Rank) {
		r.Intercept(func(c driver.Context) driver.Context { return &lateCopier{Context: c, collected: &collected} })
		require.NoError(r, cuda.Upload(alloc(r, 1000), make([]float32, 1000), r.Stream))
	})
	assert.False(t, collected)
}

// slowLauncher is a driver that runs before, if it is set, ahead of the next launch.
type slowLauncher struct {
	driver.Context
	before *func()
}

func (c slowLauncher) Launch(f driver.Function, g driver.Geometry, params []byte, s driver.Stream) error {
	if before := *c.before; before != nil {
		*c.before = nil
		before()
	}
	return c.Context.Launch(f, g, params, s)
}

// leaveBeforeTheLaunch has rank 1 fail a call and reuse its buffer, while rank 0 is stopped
// just before it launches a kernel on that buffer from another process.
func leaveBeforeTheLaunch(r *gputest.Rank) {
	var beforeLaunch func()
	r.Intercept(func(c driver.Context) driver.Context { return slowLauncher{c, &beforeLaunch} })
	c, x := r.Dup(), r.Filled(1<<16, 1)
	defer c.Close()
	require.NoError(r, r.Outcome(cuda.AllReduce(r.Ctx, c, x, x, engine.Sum, r.Stream)))
	if c.Rank() == 0 {
		beforeLaunch = func() { assert.NoError(r, errors.Join(r.Comm.Barrier(r.Ctx), r.Comm.Barrier(r.Ctx))) }
		assert.ErrorIs(r, r.Outcome(cuda.AllReduce(r.Ctx, c, x, x, engine.Sum, r.Stream)), engine.ErrAborted)
		require.NoError(r, r.Comm.Barrier(r.Ctx))
		return
	}
	require.NoError(r, errors.Join(cuda.AllReduce(r.Ctx, c, x, x, engine.Sum, r.Stream), r.Comm.Barrier(r.Ctx)))
	c.Abort(nil)
	assert.ErrorIs(r, r.Stream.Sync(r.Ctx), engine.ErrAborted)
	require.NoError(r, cuda.Upload(x, slices.Repeat([]float32{7}, x.Len()), r.Stream))
	require.NoError(r, errors.Join(r.Comm.Barrier(r.Ctx), r.Comm.Barrier(r.Ctx)))
	r.RequireAll(x, 7)
}

func TestNoWriteFollowsAFailedCall(t *testing.T) {
	gputest.UseFake(t)
	gputest.Goroutines(t, reproducible, oneNode(0, 1), leaveBeforeTheLaunch)
}

var leaves = gputest.Program("leave before the launch", leaveBeforeTheLaunch)

func TestNoWriteFollowsAFailedCallOnTheGPU(t *testing.T) {
	gputest.NeedGPU(t)
	require.NoError(t, gputest.Processes(t, leaves, []int{0, 0}, reproducibleEnv).Wait(testkit.Context(t)))
}

// A rank that reads its peer must not succeed on what the peer wrote after leaving.
func TestNoSuccessOnABufferThatWasTakenBack(t *testing.T) {
	for name, places := range map[string][]gputest.Place{"shared": oneNode(0, 1), "peer": oneNode(0, secondGPU+1)} {
		t.Run(name, func(t *testing.T) {
			gputest.UseFake(t)
			gputest.Goroutines(t, reproducible, places, func(r *gputest.Rank) {
				var beforeLaunch func()
				r.Intercept(func(c driver.Context) driver.Context { return slowLauncher{c, &beforeLaunch} })
				c, x := r.Dup(), r.Filled(100, 1)
				defer c.Close()
				require.NoError(r, r.Outcome(cuda.Broadcast(r.Ctx, c, x, 1, r.Stream)))
				if c.Rank() == 0 {
					beforeLaunch = func() { assert.NoError(r, errors.Join(r.Comm.Barrier(r.Ctx), r.Comm.Barrier(r.Ctx))) }
					assert.ErrorIs(r, r.Outcome(cuda.Broadcast(r.Ctx, c, x, 1, r.Stream)), engine.ErrAborted)
					return
				}
				require.NoError(r, errors.Join(cuda.Broadcast(r.Ctx, c, x, 1, r.Stream), r.Comm.Barrier(r.Ctx)))
				c.Abort(nil)
				assert.ErrorIs(r, r.Stream.Sync(r.Ctx), engine.ErrAborted)
				require.NoError(r, errors.Join(cuda.Upload(x, make([]float32, 100), r.Stream), r.Comm.Barrier(r.Ctx)))
			})
		})
	}
}

func TestDroppedCommunicatorGivesItsMemoryBack(t *testing.T) {
	machine := gputest.UseFake(t)
	gputest.Goroutines(t, reproducible, oneNode(0, 1), func(r *gputest.Rank) {
		x := alloc(r, 1)
		sum(r, x)
		before := countsOnAll(r, machine)
		require.NoError(r, r.Outcome(cuda.AllReduce(r.Ctx, r.Dup(), x, x, engine.Sum, r.Stream)))
		require.NoError(r, r.Comm.Barrier(r.Ctx))
		for machine.Counts().BytesInUse > before.BytesInUse {
			require.NoError(r, r.Ctx.Err())
			runtime.GC()
		}
		require.NoError(r, r.Comm.Barrier(r.Ctx))
	})
}
