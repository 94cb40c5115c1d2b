package engine_test

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/async"
	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

// A receive whose message is already on the link joins no queue, and must still
// match, count, trace and refuse as any other does.
func TestReceiveOfAMessageThatHasCome(t *testing.T) {
	path, sent := filepath.Join(t.TempDir(), "trace.json"), make(chan struct{})
	require.NoError(t, engine.RunLocal(testkit.Context(t), 2, engine.Config{Trace: path}, func(ctx context.Context, c *engine.Comm) error {
		if err := c.Barrier(ctx); err != nil {
			return err
		}
		if c.Rank() == 0 {
			defer close(sent)
			for tag, count := range []int{1, 2, 1, 2, 3} {
				assert.NoError(t, engine.Send(ctx, c, slices.Repeat([]int32{int32(tag)}, count), 1, tag))
			}
			for _, tag := range []int{engine.AnyTag, -2} { // otherwise like a call that was valid
				assert.ErrorIs(t, engine.Send(ctx, c, []int32{0}, 1, tag), engine.ErrInvalid)
			}
			return nil
		}
		<-sent
		for _, step := range []struct{ ask, tag, count int }{{engine.AnyTag, 0, 1}, {engine.AnyTag, 1, 2}, {3, 3, 2}, {engine.AnyTag, 2, 1}} {
			buf := []int32{-1, -1}
			status, err := engine.Recv(ctx, c, buf, 0, step.ask)
			assert.NoError(t, err)
			assert.Equal(t, engine.Status{Tag: step.tag, Count: step.count}, status)
			assert.Equal(t, append(slices.Repeat([]int32{int32(step.tag)}, step.count), -1)[:2], buf)
		}
		assert.EqualValues(t, 24, c.Stats().BytesReceived)
		_, err := engine.Recv(ctx, c, make([]int32, 2), 0, engine.AnyTag)
		assert.ErrorIs(t, err, engine.ErrMismatch)
		return nil
	}))
	var tags []int
	for _, c := range readTrace(t, path).Ranks[1].Calls[1:5] {
		tags = append(tags, c.Tag)
	}
	assert.Equal(t, []int{0, 1, 3, 2}, tags)
}

// From 16 MiB a call writes its output past the cache, a whole line at a time.
func TestLargeCopiesAtOddOffsets(t *testing.T) {
	const block = 8<<20 + 3
	value := func(rank, i int) byte { return byte(rank*101 + i%251) }
	require.NoError(t, engine.RunLocal(testkit.Context(t), 2, engine.Config{}, func(ctx context.Context, c *engine.Comm) error {
		src, guarded := make([]byte, 2*block), make([]byte, 2*block+2)
		for i := range src {
			src[i] = value(c.Rank(), i)
		}
		dst := guarded[1:][:len(src)]
		if err := engine.AllToAll(ctx, c, dst, src); err != nil {
			return err
		}
		for i, got := range dst {
			if want := value(i/block, c.Rank()*block+i%block); got != want {
				return fmt.Errorf("rank %d has %d at %d, want %d", c.Rank(), got, i, want)
			}
		}
		assert.Zero(t, guarded[0]|guarded[len(guarded)-1])
		return nil
	}))
}

func TestOneFailureOfManyRequestsIsReportedOnce(t *testing.T) {
	require.NoError(t, engine.RunLocal(testkit.Context(t), 1, engine.Config{}, func(ctx context.Context, c *engine.Comm) error {
		c.Abort(nil)
		first := c.IBarrier(ctx)
		assert.Equal(t, first.Wait(), async.WaitAll(first, c.IBarrier(ctx), engine.ISend(ctx, c, []int{1}, 0, 0)))
		return nil
	}))
}
