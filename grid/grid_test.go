package grid_test

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/grid"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

func run(t *testing.T, n int, rank func(context.Context, *engine.Comm) error) {
	t.Helper()
	require.NoError(t, engine.RunLocal(testkit.Context(t), n, engine.Config{}, rank))
}

func worldRanks(c *engine.Comm) []int {
	ranks := make([]int, c.Size())
	for i := range ranks {
		ranks[i] = c.WorldRank(i)
	}
	return ranks
}

func TestDefaultHeightIsLBANNs(t *testing.T) {
	for n, height := range map[int]int{1: 1, 2: 1, 3: 1, 4: 2, 5: 5, 6: 2, 7: 7, 8: 2, 10: 5, 12: 3, 14: 7, 18: 6, 32: 8, 1024: 32} {
		assert.Equal(t, height, grid.DefaultHeight(n), "%d ranks", n)
	}
}

func TestRanksFillColumns(t *testing.T) {
	run(t, 6, func(ctx context.Context, c *engine.Comm) error {
		g, err := grid.New(ctx, c, -c.Rank()) // all of them mean the default
		if err != nil {
			return err
		}
		row, col := c.Rank()%2, c.Rank()/2
		assert.Equal(t, []int{2, 3, row, col}, []int{g.Height(), g.Width(), g.Row(), g.Col()})
		assert.True(t, g.Member())
		assert.Equal(t, worldRanks(c), worldRanks(g.Comm()))
		assert.Equal(t, []int{row, row + 2, row + 4}, worldRanks(g.RowComm()))
		assert.Equal(t, []int{2 * col, 2*col + 1}, worldRanks(g.ColComm()))
		assert.Zero(t, c.Stats().BytesSent, "set-up counts no bytes")
		return g.Close()
	})
}

func TestSubsetKeepsItsOrderAndHasViewers(t *testing.T) {
	members := []int{4, 0, 5, 2}
	run(t, 6, func(ctx context.Context, c *engine.Comm) error {
		g, err := grid.NewSubset(ctx, c, members, 4)
		if err != nil {
			return err
		}
		assert.Equal(t, []int{4, 1}, []int{g.Height(), g.Width()})
		if q := slices.Index(members, c.Rank()); q >= 0 {
			assert.Equal(t, []int{q, 0}, []int{g.Row(), g.Col()})
			assert.Equal(t, members, worldRanks(g.Comm()))
		} else {
			assert.False(t, g.Member())
			assert.Equal(t, []int{-1, -1}, []int{g.Row(), g.Col()})
			assert.Equal(t, []*engine.Comm{nil, nil, nil}, []*engine.Comm{g.Comm(), g.RowComm(), g.ColComm()})
		}
		return g.Close()
	})
}

func TestRefusalReachesAllRanksAndFailsNothing(t *testing.T) {
	all := []int{0, 1, 2, 3}
	for _, test := range []struct {
		text              string
		ranks, oddRanks   []int // the second of each pair is rank 2's
		height, oddHeight int
		blamed            []int
	}{
		{"height 3; it must divide", all, all, 3, 3, nil},
		{"height 8", all, all, 8, 8, nil},
		{"empty", nil, nil, 0, 0, nil},
		{"rank 4 is listed", []int{0, 4}, []int{0, 4}, 0, 0, nil},
		{"rank -1 is listed", []int{-1}, []int{-1}, 0, 0, nil},
		{"twice", []int{1, 1}, []int{1, 1}, 0, 0, nil},
		{"rank 2 passed height 4, rank 0 passed height 2", all, all, 2, 4, []int{2}},
		{"rank 2 passed height 3", all, all, 2, 3, []int{2}},
		{"rank 2 passed the list [1 0], rank 0 passed the list [0 1]", []int{0, 1}, []int{1, 0}, 0, 0, []int{2}},
		{"rank 2 passed a list of 0 ranks", all, nil, 0, 0, []int{2}},
	} {
		run(t, 4, func(ctx context.Context, c *engine.Comm) error {
			ranks, height := test.ranks, test.height
			if c.Rank() == 2 {
				ranks, height = test.oddRanks, test.oddHeight
			}
			g, err := grid.NewSubset(ctx, c, ranks, height)
			assert.Nil(t, g)
			assert.ErrorIs(t, err, engine.ErrInvalid)
			assert.ErrorContains(t, err, test.text)
			if refusal := new(engine.OpError); assert.ErrorAs(t, err, &refusal) {
				assert.Equal(t, test.blamed, refusal.Ranks)
			}
			if g, err = grid.New(ctx, c, 2); err != nil {
				return err
			}
			return g.Close()
		})
	}
}

func TestRefusalNamesWorldRanks(t *testing.T) {
	run(t, 3, func(ctx context.Context, world *engine.Comm) error {
		reversed, err := world.Split(ctx, 0, -world.Rank())
		if err != nil {
			return err
		}
		_, err = grid.New(ctx, reversed, []int{3, 1, 1}[world.Rank()])
		assert.ErrorContains(t, err, "rank 0 passed height 3, rank 2 passed height 1")
		return nil
	})
}

func TestAnAbortDoesNotUndoTheGridBeforeIt(t *testing.T) {
	run(t, 8, func(ctx context.Context, c *engine.Comm) error {
		g, err := grid.New(ctx, c, 0)
		if err != nil {
			return err
		}
		if c.Rank() == 0 {
			g.Comm().Abort(nil)
		}
		assert.ErrorIs(t, g.Comm().Barrier(ctx), engine.ErrAborted)
		return nil
	})
}

func TestNilCommunicator(t *testing.T) {
	g, err := grid.New(testkit.Context(t), nil, 0)
	assert.ErrorIs(t, err, engine.ErrInvalid)
	assert.NoError(t, g.Close())
}

func TestGridOutlivesItsParentUntilClosed(t *testing.T) {
	run(t, 4, func(ctx context.Context, world *engine.Comm) error {
		parent, err := world.Dup(ctx)
		if err != nil {
			return err
		}
		g, err := grid.New(ctx, parent, 0)
		if err != nil {
			return err
		}
		assert.NoError(t, parent.Close())
		comms := []*engine.Comm{g.Comm(), g.RowComm(), g.ColComm()}
		for _, c := range comms {
			assert.NoError(t, c.Barrier(ctx))
		}
		assert.NoError(t, g.Close())
		assert.NoError(t, g.Close())
		for _, c := range comms {
			assert.ErrorIs(t, c.Barrier(ctx), engine.ErrClosed)
		}
		return nil
	})
}

func Example() {
	err := engine.RunLocal(context.Background(), 6, engine.Config{}, func(ctx context.Context, c *engine.Comm) error {
		g, err := grid.New(ctx, c, 2)
		if err != nil {
			return err
		}
		defer g.Close()
		row := make([]int, g.Width())
		if err := engine.AllGather(ctx, g.RowComm(), row, []int{c.Rank()}); err != nil {
			return err
		}
		if c.Rank() == 3 {
			fmt.Printf("rank 3 is at (%d, %d), in a row with %v\n", g.Row(), g.Col(), row)
		}
		return nil
	})
	if err != nil {
		fmt.Println(err)
	}
	// Output: rank 3 is at (1, 1), in a row with [1 3 5]
}
