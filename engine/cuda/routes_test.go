package cuda_test

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/engine/cuda"
	"github.com/lbcomm/lbcomm/internal/testing/fakegpu"
	"github.com/lbcomm/lbcomm/internal/testing/gputest"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

func sum(r *gputest.Rank, x cuda.Slice[float32]) {
	require.NoError(r, r.Outcome(cuda.AllReduce(r.Ctx, r.Comm, x, x, engine.Sum, r.Stream)))
}

func alloc(r *gputest.Rank, n int) cuda.Slice[float32] {
	x, err := cuda.Alloc[float32](r.Device, n)
	require.NoError(r, err)
	return x
}

func TestRoutes(t *testing.T) {
	const block = 1000 // bytes
	allReduce := func(r *gputest.Rank) { sum(r, alloc(r, block/4)) }
	allToAll := func(r *gputest.Rank) {
		n := r.Comm.Size() * block / 4
		require.NoError(r, r.Outcome(cuda.AllToAll(r.Ctx, r.Comm, alloc(r, n), alloc(r, n), r.Stream)))
	}
	broadcast := func(r *gputest.Rank) {
		require.NoError(r, r.Outcome(cuda.Broadcast(r.Ctx, r.Comm, alloc(r, block/4), 0, r.Stream)))
	}
	message := func(r *gputest.Rank) {
		other := 1 - r.Comm.Rank()
		_, err := cuda.SendRecv(r.Ctx, r.Comm, alloc(r, block/4), alloc(r, block/4), other, 0, other, 0, r.Stream)
		require.NoError(r, r.Outcome(err))
	}
	twoAndOne := oneNode(0, 1, secondGPU)
	for name, c := range map[string]struct {
		places                      []gputest.Place
		noPeerAccess                bool
		call                        func(*gputest.Rank)
		launches, imports, down, up int
	}{
		"goroutines share pointers":           {oneNode(0, 0, 0), false, allReduce, 1, 0, 0, 0},
		"the leader maps other processes":     {oneNode(0, 1, 2), false, allReduce, 1, 2, 0, 0},
		"one launch moves all blocks":         {oneNode(0, 1, 2), false, allToAll, 1, 4, 0, 0},
		"peers reduce shares, and fetch them": {oneNode(0, secondGPU+1), false, allReduce, 4, 2, 0, 0},
		"peers in one process map nothing":    {oneNode(0, secondGPU), false, allToAll, 2, 0, 0, 0},
		"a reduction without peer access":     {twoAndOne, true, allReduce, 0, 0, 3, 3},
		"only pairs across GPUs stage":        {twoAndOne, true, allToAll, 2, 2, 4, 4},
		"the root's GPU uploads nothing":      {twoAndOne, true, broadcast, 1, 1, 1, 1},
		"one GPU's UUID on two nodes":         {[]gputest.Place{{Node: 0}, {Node: 1, Ordinal: 1}}, false, allReduce, 0, 0, 2, 2},
		"a receiver fetches from its GPU":     {oneNode(0, 1), false, message, 0, 2, 0, 0},
		"a receiver fetches from a peer":      {oneNode(0, secondGPU+1), false, message, 0, 2, 0, 0},
		"a message without peer access":       {oneNode(0, secondGPU), true, message, 0, 0, 2, 2},
	} {
		t.Run(name, func(t *testing.T) {
			machine := gputest.UseFake(t)
			machine.NoPeerAccess = c.noPeerAccess
			gputest.Goroutines(t, reproducible, c.places, func(r *gputest.Rank) {
				c.call(r) // the first sets the route up
				before := countsOnAll(r, machine)
				c.call(r)
				after := countsOnAll(r, machine)
				assert.Equal(r, []int{c.launches, c.imports, c.down * block, c.up * block}, []int{
					after.Launches - before.Launches, after.Imports - before.Imports,
					after.BytesDownloaded - before.BytesDownloaded, after.BytesUploaded - before.BytesUploaded,
				})
			})
		})
	}
}

// countsOnAll returns the counts once all ranks have got this far, and their frees too.
func countsOnAll(r *gputest.Rank, machine *fakegpu.Machine) fakegpu.Counts {
	_, _, err := r.Device.Memory()
	require.NoError(r, errors.Join(err, r.Comm.Barrier(r.Ctx)))
	defer func() { require.NoError(r, r.Comm.Barrier(r.Ctx)) }()
	return machine.Counts()
}

// exercise checks a reduction, a move and a message among three ranks.
func exercise(r *gputest.Rank) {
	x, all := r.Filled(2, r.Own()), alloc(r, 6)
	require.NoError(r, cuda.AllGather(r.Ctx, r.Comm, all, x, r.Stream))
	assert.Equal(r, []float32{1, 1, 2, 2, 3, 3}, gputest.Get(r, all))
	_, err := cuda.SendRecv(r.Ctx, r.Comm, all, x, (r.Comm.Rank()+1)%3, 0, (r.Comm.Rank()+2)%3, 0, r.Stream)
	require.NoError(r, err)
	r.RequireAll(all.Slice(0, 2), float32((r.Comm.Rank()+1)%3+1))
	sum(r, x)
	r.RequireAll(x, 6)
}

func observed() (engine.Config, *observer.ObservedLogs) {
	core, logs := observer.New(zap.InfoLevel)
	return engine.Config{Logger: zap.New(core)}, logs
}

func TestMemoryThatCannotBeSharedIsStaged(t *testing.T) {
	t.Run("unexportable", func(t *testing.T) {
		machine := gputest.UseFake(t)
		machine.Unexportable = true
		gputest.Goroutines(t, reproducible, oneNode(0, 0, 1), exercise)
		assert.Zero(t, machine.Counts().Imports)
	})
	t.Run("unmappable", func(t *testing.T) {
		gputest.UseFake(t).Unmappable = true
		cfg, logs := observed()
		gputest.Goroutines(t, cfg, oneNode(0, 0, 1), exercise)
		assert.Equal(t, 1, logs.FilterMessageSnippet("cannot map").Len())
	})
	t.Run("unmappable in a reduction", func(t *testing.T) {
		gputest.UseFake(t).Unmappable = true
		gputest.Goroutines(t, reproducible, oneNode(0, 1), func(r *gputest.Rank) {
			x := r.Filled(2, r.Own())
			sum(r, x)
			r.RequireAll(x, 3)
		})
	})
}

func TestNCCLIsAdvisedOnceWhereNoRanksShareAGPU(t *testing.T) {
	for want, places := range [][]gputest.Place{oneNode(0, 1, secondGPU), oneNode(0, secondGPU, 2*secondGPU)} {
		gputest.UseFake(t).NoPeerAccess = true
		cfg, logs := observed()
		gputest.Goroutines(t, cfg, places, exercise)
		assert.Equal(t, want, logs.FilterMessageSnippet("NCCL would be faster").Len())
	}
}

func TestPeerAccessIsVerified(t *testing.T) {
	machine := gputest.UseFake(t)
	machine.BrokenPeerAccess = true
	cfg, logs := observed()
	gputest.Goroutines(t, cfg, oneNode(0, secondGPU, 2*secondGPU+1), exercise)
	warnings := logs.FilterMessageSnippet("cannot read another GPU").All()
	require.Len(t, warnings, 3)
	assert.Contains(t, warnings[0].ContextMap()["error"], "gave wrong data")
}

func TestOpenForSpreadsTheRanksOfANode(t *testing.T) {
	gputest.UseFake(t)
	places := make([]gputest.Place, 3)
	places[1].Node = 1
	gputest.Goroutines(t, reproducible, places, func(r *gputest.Rank) {
		alone, err := r.Comm.Split(r.Ctx, r.Comm.Rank(), 0)
		require.NoError(r, err)
		defer alone.Close()
		d, err := gputest.OpenFor(alone)
		require.NoError(r, err)
		defer d.Close()
		x, _ := cuda.Alloc[float32](d, 1)
		if err := cuda.Copy(x, x, r.Stream); r.Comm.Rank() == 2 {
			assert.ErrorContains(r, err, "on GPU 1, but the stream is on GPU 0")
		} else {
			assert.NoError(r, err)
		}
	})
	assert.ErrorIs(t, errorOf(cuda.OpenFor(nil)), engine.ErrInvalid)
}

func TestIdleGPUsAreReportedOnce(t *testing.T) {
	for want, places := range [][]gputest.Place{oneNode(0, 1, secondGPU), oneNode(0, 1, 2)} {
		gputest.UseFake(t)
		cfg, logs := observed()
		gputest.Goroutines(t, cfg, places, exercise)
		assert.Equal(t, want, logs.FilterMessageSnippet("cuda.OpenFor").Len())
	}
}

func TestMoreRanksThanOneLaunchTakes(t *testing.T) {
	gputest.UseFake(t)
	const ranks = 130
	require.NoError(t, engine.RunLocal(testkit.Context(t), ranks, reproducible, func(ctx context.Context, c *engine.Comm) error {
		d, err := gputest.Open(0)
		if err != nil {
			return err
		}
		defer d.Close()
		s, _ := d.NewStream() // its use would fail
		x, _ := cuda.Alloc[int](d, 1)
		got := []int{c.Rank()}
		err = errors.Join(cuda.Upload(x, got, s), cuda.Broadcast(ctx, c, x, 1, s), cuda.AllReduce(ctx, c, x, x, engine.Sum, s), cuda.Download(got, x, s))
		assert.Equal(t, []int{ranks}, got)
		return err
	}))
}
