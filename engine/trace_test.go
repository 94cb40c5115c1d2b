package engine_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/core/meter/trace"
	"github.com/lbcomm/lbcomm/internal/testing/procs"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

func readTrace(t *testing.T, path string) *trace.Trace {
	got, err := trace.ReadFiles(path)
	require.NoError(t, err)
	return got
}

func TestTraceHasEveryKindOfCall(t *testing.T) {
	path := filepath.Join(t.TempDir(), "trace.json")
	require.NoError(t, engine.RunLocal(testkit.Context(t), 2, engine.Config{Trace: path}, func(ctx context.Context, c *engine.Comm) error {
		defer c.Span("outer").End()
		defer c.Span("inner").End()
		x, peer := make([]int32, 3), 1-c.Rank()
		err := errors.Join(engine.AllReduce(ctx, c, x, x, engine.Sum), engine.IBroadcast(ctx, c, x, 0).Wait(), engine.Send(ctx, c, x, peer, 7))
		_, recvErr := engine.Recv(ctx, c, x, engine.AnySource, engine.AnyTag)
		var sum time.Duration
		for _, op := range c.Stats().Ops {
			sum += op.Time
		}
		assert.Equal(t, sum, c.Stats().Time)
		return errors.Join(err, recvErr)
	}))
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	require.True(t, json.Valid(text))
	rank := readTrace(t, path).Ranks[1]
	var calls []string
	for _, c := range rank.Calls {
		calls = append(calls, fmt.Sprintln(c.Op, c.Comm.Name, c.Seq, c.Peer, c.Tag, c.Sent, c.Received))
	}
	assert.Equal(t, []string{
		"allreduce world 1 -1 0 12 12\n", "broadcast world 2 -1 0 0 12\n", "send world 0 0 7 12 0\n", "recv world 0 0 7 0 12\n",
	}, calls)
	require.Len(t, rank.Spans, 2)
	assert.Equal(t, []any{"inner", 1}, []any{rank.Spans[1].Name, rank.Spans[1].Depth})
	assert.Greater(t, rank.Sent[0], int64(24))
	assert.Equal(t, 1, rank.Left)
}

func TestTraceNamesMembersThatMakeNoCall(t *testing.T) {
	path := filepath.Join(t.TempDir(), "trace.json")
	require.NoError(t, engine.RunLocal(testkit.Context(t), 3, engine.Config{Trace: path}, func(ctx context.Context, c *engine.Comm) error {
		half, err := c.Split(ctx, c.Rank()/2, 0)
		if err != nil || c.Rank() < 2 {
			return err
		}
		return half.Barrier(ctx)
	}))
	ranks := readTrace(t, path).Ranks
	calls := ranks[2].Calls
	world, alone := calls[0].Comm.ID, calls[len(calls)-1].Comm.ID
	assert.Equal(t, []uint64{world, alone}, ranks[2].Comms)
	require.Len(t, ranks[0].Comms, 2)
	assert.NotContains(t, ranks[0].Comms, alone)
	assert.Equal(t, ranks[0].Comms, ranks[1].Comms)
}

func TestTraceThatCannotBeWrittenIsInvalid(t *testing.T) {
	cfg := engine.Config{Launcher: "none", Trace: filepath.Join(t.TempDir(), "missing", "trace.json")}
	_, err := engine.Init(testkit.Context(t), cfg)
	assert.ErrorIs(t, err, engine.ErrInvalid)
	assert.ErrorContains(t, err, cfg.Trace)
	assert.ErrorIs(t, engine.RunLocal(testkit.Context(t), 2, cfg, func(context.Context, *engine.Comm) error { return nil }), engine.ErrInvalid)
}

func TestTraceSparesOtherFiles(t *testing.T) {
	for _, text := range []string{"my notes\n", `{"displayTimeUnit":"ns","traceEvents":[{"name":"of another tool"}]}`} {
		dir := t.TempDir()
		path := filepath.Join(dir, "notes0.txt")
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		for _, name := range []string{path, filepath.Join(dir, "notes%r.txt")} {
			cfg := engine.Config{Launcher: "none", Trace: name}
			_, err := engine.Init(testkit.Context(t), cfg)
			for _, err := range []error{err, engine.RunLocal(testkit.Context(t), 2, cfg, func(context.Context, *engine.Comm) error { return nil })} {
				assert.ErrorIs(t, err, engine.ErrInvalid)
				assert.ErrorContains(t, err, "notes0.txt is not a trace")
			}
		}
		kept, err := os.ReadFile(path)
		require.NoError(t, err)
		assert.Equal(t, text, string(kept))
	}
}

func TestUntracedCallsHaveTimesAndFreeSpans(t *testing.T) {
	require.NoError(t, engine.RunLocal(testkit.Context(t), 1, engine.Config{}, func(ctx context.Context, c *engine.Comm) error {
		assert.Nil(t, c.Span("step"))
		c.Span("step").End()
		for range 200 { // most of which are not timed
			before := c.Stats().Time
			assert.NoError(t, c.Barrier(ctx))
			assert.Greater(t, c.Stats().Time, before)
		}
		assert.Zero(t, c.Stats().Wait)
		return nil
	}))
}

// In this job the last rank stops after some barriers, and the others exit on
// their error without Close.
var stopsAfterBarriers = procs.Define("stops after barriers", func(ctx context.Context, _ []string) error {
	c, err := engine.Init(ctx, engine.Config{})
	for i := 0; err == nil; i++ {
		if i == 20 && c.Rank() == c.Size()-1 {
			<-ctx.Done()
		}
		err = c.Barrier(ctx)
	}
	return err
})

func TestTraceIsAlignedAndSurvivesAKill(t *testing.T) {
	const size, last, stagger = 5, 4, 100 * time.Millisecond
	ctx, path := testkit.Context(t), filepath.Join(t.TempDir(), "trace.json")
	job := procs.Start(t, procs.Spec{Program: stopsAfterBarriers, Size: size, Env: func(rank int) []string {
		time.Sleep(stagger) // a process's clock starts when it does
		return []string{"LBCOMM_TRACE=" + path, fmt.Sprint("LBCOMM_HOST_ID=", min(rank, 3))}
	}})
	for written := false; !written; time.Sleep(10 * time.Millisecond) {
		require.NoError(t, ctx.Err())
		var sofar trace.Trace
		text, _ := os.ReadFile(path)
		written = sofar.Read(bytes.NewReader(text)) == nil && len(sofar.Ranks) == size &&
			len(sofar.Ranks[last].Calls) == 21
		for rank := 0; written && rank < last; rank++ {
			calls := sofar.Ranks[rank].Calls
			written = len(calls) == 22 && calls[21].Unfinished
		}
	}
	require.NoError(t, job[last].Process.Kill())
	require.Error(t, job.Wait(ctx))

	ranks := readTrace(t, path).Ranks
	for _, rank := range ranks[:last] {
		require.Len(t, rank.Calls, 22) // with init
		assert.Contains(t, rank.Calls[21].Err, "rank 4")
		assert.False(t, rank.Calls[21].Unfinished)
	}
	// Nobody leaves a barrier before all have entered.
	for i := range 21 {
		for _, a := range ranks {
			for _, b := range ranks {
				require.Less(t, a.Calls[i].Start, b.Calls[i].End+stagger/2)
			}
		}
	}
}
