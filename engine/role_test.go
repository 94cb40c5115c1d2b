package engine

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/testkit"
)

func TestBarriersKeepTheKindTheyWereCountedAs(t *testing.T) {
	require.NoError(t, RunLocal(testkit.Context(t), 2, Config{}, func(ctx context.Context, c *Comm) error {
		for _, role := range []call.Role{call.TrainerRole, call.WorldRole, call.NoRole} {
			call.Of(c).SetRole(role)
			assert.NoError(t, c.Barrier(ctx))
		}
		s := c.Stats()
		assert.Equal(t, []int64{3, 1, 1}, []int64{s.Barriers, s.TrainerBarriers, s.GlobalBarriers})
		return nil
	}))
}
