package engine_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

func TestAgreeGivesOneAnswerAndFailsNothing(t *testing.T) {
	args := func(list ...string) engine.Proposal { return engine.Proposal{Args: list} }
	in := func(group int, arg string) engine.Proposal { return engine.Proposal{Args: []string{arg}, Group: group} }
	a, b, bad := args("x", "a"), args("x", "b"), engine.Proposal{Invalid: errors.New("it is bad")}
	cases := []struct {
		proposals [4]engine.Proposal
		sentinel  error
		blamed    []int
		text      string
	}{
		{proposals: [4]engine.Proposal{}},
		{proposals: [4]engine.Proposal{a, a, a, a}},
		{proposals: [4]engine.Proposal{in(0, "a"), in(1, "b"), in(0, "a"), in(1, "b")}},
		{[4]engine.Proposal{b, a, a, a}, engine.ErrMismatch, []int{0}, "rank 0 passed b, rank 1 passed a"},
		{[4]engine.Proposal{a, b, b, a}, engine.ErrMismatch, []int{0, 1, 2, 3}, "rank 1 passed b, rank 0 passed a"},
		{[4]engine.Proposal{a, a, args("x"), a}, engine.ErrMismatch, []int{2}, "rank 2 passed nothing, rank 0 passed a"},
		{[4]engine.Proposal{a, a, a, {}}, engine.ErrMismatch, []int{3}, "rank 3 passed nothing, rank 0 passed x"},
		{[4]engine.Proposal{a, args("xa", ""), a, a}, engine.ErrMismatch, []int{1}, "rank 1 passed xa"},
		{[4]engine.Proposal{in(0, "a"), in(1, "b"), in(0, "a"), in(1, "c")}, engine.ErrMismatch, []int{1, 3}, "rank 3 passed c, rank 1 passed b"},
		{[4]engine.Proposal{a, bad, b, bad}, engine.ErrInvalid, []int{1, 3}, "on rank 1, it is bad"},
	}
	require.NoError(t, engine.RunLocal(testkit.Context(t), 4, engine.Config{}, func(ctx context.Context, c *engine.Comm) error {
		for _, test := range cases {
			err := c.Agree(ctx, "set up", test.proposals[c.Rank()])
			assert.ErrorIs(t, err, test.sentinel)
			if refusal := new(engine.OpError); test.sentinel != nil && assert.ErrorAs(t, err, &refusal) {
				assert.Equal(t, test.blamed, refusal.Ranks)
				assert.Equal(t, "set up", refusal.Op)
				assert.ErrorContains(t, err, test.text)
			}
		}
		assert.Zero(t, c.Stats().BytesSent)
		return c.Barrier(ctx)
	}))
	assert.ErrorIs(t, (*engine.Comm)(nil).Agree(testkit.Context(t), "set up", a), engine.ErrInvalid)
}

func TestFailPassesOnTheSentinelAndEndsTheContext(t *testing.T) {
	require.NoError(t, engine.RunLocal(testkit.Context(t), 2, engine.Config{}, func(ctx context.Context, world *engine.Comm) error {
		for _, test := range []struct{ cause, want error }{
			{fmt.Errorf("%w: no samples", engine.ErrInvalid), engine.ErrInvalid},
			{errors.New("no disk"), engine.ErrAborted},
			{engine.ErrClosed, engine.ErrAborted},
			{nil, engine.ErrAborted},
		} {
			c, err := world.Dup(ctx)
			if err != nil {
				return err
			}
			assert.NoError(t, c.Context().Err())
			if err := world.Barrier(ctx); err != nil {
				return err
			}
			if c.Rank() == 1 {
				assert.ErrorIs(t, c.Fail("step", test.cause), test.want)
			}
			select {
			case <-c.Context().Done():
			case <-ctx.Done():
			}
			if failure := new(engine.OpError); assert.ErrorIs(t, c.Err(), test.want) && assert.ErrorAs(t, c.Err(), &failure) {
				assert.Equal(t, []int{1}, failure.Ranks)
			}
		}
		return world.Barrier(ctx)
	}))
}
