package comm

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/config"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

func TestBarriersKeepTheKindTheyWereCountedAs(t *testing.T) {
	require.NoError(t, RunLocal(testkit.Context(t), 2, config.Config{}, Options{}, func(ctx context.Context, c *Comm) error {
		for _, role := range []Role{TrainerRole, WorldRole, NoRole} {
			c.SetRole(role)
			assert.NoError(t, c.runCollective(ctx, call.Spec{Verb: call.Barrier}))
		}
		s := c.Stats()
		assert.Equal(t, []int64{3, 1, 1}, []int64{s.Barriers, s.TrainerBarriers, s.GlobalBarriers})
		return nil
	}))
}
