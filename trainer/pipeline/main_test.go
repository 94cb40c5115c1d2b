package pipeline_test

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/testing/gputest"
	"github.com/lbcomm/lbcomm/internal/testing/procs"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
	"github.com/lbcomm/lbcomm/matrix"
	"github.com/lbcomm/lbcomm/trainer/pipeline"
)

func TestMain(m *testing.M) {
	procs.Serve()
	testkit.Main(m)
}

type (
	dense      = matrix.Dense[float64]
	microBatch = pipeline.MicroBatch[float64]
	// A rankFunc is one rank of a test. Its stream is nil on the host.
	rankFunc func(ctx context.Context, t *testing.T, c *engine.Comm, s matrix.Stream) error
)

var schedules = []pipeline.Schedule{pipeline.OneForwardOneBackward, pipeline.GPipe}

// wide is the width at which even one row is too large to be sent eagerly.
const wide = 8200

func onHost(t *testing.T, n int, rank rankFunc) {
	require.NoError(t, engine.RunLocal(testkit.Context(t), n, engine.Config{}, func(ctx context.Context, c *engine.Comm) error {
		return rank(ctx, t, c, nil)
	}))
}

func onDevice(t *testing.T, n int, rank rankFunc) {
	gputest.Goroutines(t, engine.Config{}, make([]gputest.Place, n), func(r *gputest.Rank) {
		require.NoError(r, rank(r.Ctx, t, r.Comm, r.Stream))
	})
}

// everywhere runs n ranks on the host, on the fake GPU and on the real one.
func everywhere(t *testing.T, n int, rank rankFunc) {
	t.Run("host", func(t *testing.T) { onHost(t, n, rank) })
	t.Run("fake", func(t *testing.T) {
		gputest.UseFake(t)
		onDevice(t, n, rank)
	})
	t.Run("GPU", func(t *testing.T) {
		gputest.NeedGPU(t)
		onDevice(t, n, rank)
	})
}

// with calls f with a new Pipeline, which it then closes.
func with(ctx context.Context, c *engine.Comm, cfg pipeline.Config, f func(*pipeline.Pipeline[float64]) error) error {
	p, err := pipeline.New[float64](ctx, c, cfg)
	if err != nil {
		return err
	}
	return errors.Join(f(p), c.Barrier(ctx), p.Close())
}

// along returns the ranks that differ from this one only in the given bit.
func along(ctx context.Context, c *engine.Comm, bit int) (*engine.Comm, error) {
	return c.Split(ctx, c.Rank()&^(1<<bit), c.Rank())
}

func idle(context.Context, microBatch) error { return nil }

func assertFailure(t *testing.T, err, sentinel error, text string, ranks ...int) {
	t.Helper()
	assert.ErrorIs(t, err, sentinel)
	assert.ErrorContains(t, err, text)
	if failure := new(engine.OpError); assert.ErrorAs(t, err, &failure) {
		assert.Equal(t, ranks, failure.Ranks, err)
	}
}
