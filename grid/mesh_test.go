package grid_test

import (
	"context"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/grid"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

// named returns dimensions of the given sizes, called a, b, c and so on.
func named(sizes ...int) (dims []grid.Dim) {
	for i, size := range sizes {
		dims = append(dims, grid.Dim{Name: string(rune('a' + i)), Size: size})
	}
	return dims
}

// differOnlyAlong reports whether two ranks have the same coordinates outside a set of dimensions.
func differOnlyAlong(p, q int, sizes []int, set int) bool {
	for i, size := range slices.Backward(sizes) {
		if set>>i&1 == 0 && p%size != q%size {
			return false
		}
		p, q = p/size, q/size
	}
	return true
}

func TestMeshJoinsEverySetOfDimensions(t *testing.T) {
	for _, test := range []struct {
		ranks        int
		asked, sizes []int
	}{
		{12, []int{2, 0, 2}, []int{2, 3, 2}},
		{6, []int{1, 3, 0, 2}, []int{1, 3, 1, 2}},
		{7, []int{7}, []int{7}},
		{1, []int{0, 1}, []int{1, 1}},
	} {
		run(t, test.ranks, func(ctx context.Context, c *engine.Comm) error {
			dims := named(test.asked...)
			m, err := grid.NewMesh(ctx, c, dims...)
			if err != nil {
				return err
			}
			assert.Equal(t, named(test.asked...), dims)
			unused := m.Comms()
			for set := range 1 << len(dims) {
				var names []string
				for i, d := range dims {
					if set>>i&1 == 1 {
						names = append(names, d.Name)
					}
				}
				want := slices.DeleteFunc(worldRanks(c), func(rank int) bool { return !differOnlyAlong(rank, c.Rank(), test.sizes, set) })
				along := m.Comm(names...)
				unused = slices.DeleteFunc(unused, func(made *engine.Comm) bool { return made == along })
				got := make([]int, along.Size())
				assert.NoError(t, engine.AllGather(ctx, along, got, []int{c.Rank()}))
				assert.Equal(t, want, got, names)
				slices.Reverse(names)
				assert.Same(t, along, m.Comm(slices.Repeat(names, 2)...))
			}
			assert.Empty(t, unused, "communicators that no set of %v has", test.sizes)
			assert.Nil(t, m.Comm("a", "unknown"))
			return m.Close()
		})
	}
}

func TestManyDimensionsOfSizeOneAreCheapAndDistinct(t *testing.T) {
	run(t, 2, func(ctx context.Context, c *engine.Comm) error {
		m, err := grid.NewMesh(ctx, c, named(append(slices.Repeat([]int{1}, 70), 0)...)...)
		if err != nil {
			return err
		}
		assert.NotSame(t, m.Comm("a"), m.Comm("b"))
		return m.Close()
	})
}

func TestMeshRefusalReachesAllRanksAndFailsNothing(t *testing.T) {
	run(t, 4, func(ctx context.Context, c *engine.Comm) error {
		odd := named(2, 2)
		if c.Rank() == 2 {
			odd = named(2, -2)
		}
		for _, test := range []struct {
			text string
			dims []grid.Dim
		}{
			{"no dimensions", nil},
			{`two dimensions are named "a"`, slices.Concat(named(2), named(2))},
			{`"b" has size -1`, named(0, -1)},
			{"second of size 0", named(0, 2, 0)},
			{"must divide the 4 ranks", named(3, 0)},
			{"must divide the 4 ranks", named(math.MaxInt/2+2, 4, 0)},
			{"the number of ranks, 4", named(2, 1)},
			{"the number of ranks, 4", named(3)},
			{`rank 2 passed dimension "b" of size -2`, odd},
		} {
			m, err := grid.NewMesh(ctx, c, test.dims...)
			assert.ErrorIs(t, err, engine.ErrInvalid)
			assert.ErrorContains(t, err, test.text)
			assert.Nil(t, m.Comm())
			assert.NoError(t, m.Close())
		}
		return c.Barrier(ctx)
	})
	_, err := grid.NewMesh(testkit.Context(t), nil, named(0)...)
	assert.ErrorIs(t, err, engine.ErrInvalid)
}

func TestMeshOutlivesItsParentUntilClosed(t *testing.T) {
	run(t, 4, func(ctx context.Context, world *engine.Comm) error {
		parent, err := world.Dup(ctx)
		if err != nil {
			return err
		}
		m, err := grid.NewMesh(ctx, parent, named(2, 2)...)
		if err != nil {
			return err
		}
		assert.NoError(t, parent.Close())
		comms := []*engine.Comm{m.Comm(), m.Comm("a"), m.Comm("b"), m.Comm("a", "b")}
		for _, c := range comms {
			assert.NoError(t, c.Barrier(ctx))
		}
		assert.NoError(t, m.Close())
		for _, c := range comms {
			assert.ErrorIs(t, c.Barrier(ctx), engine.ErrClosed)
		}
		return m.Close()
	})
}

func ExampleNewMesh() {
	err := engine.RunLocal(context.Background(), 12, engine.Config{}, func(ctx context.Context, c *engine.Comm) error {
		m, err := grid.NewMesh(ctx, c, grid.Dim{Name: "data"}, grid.Dim{Name: "stage", Size: 2}, grid.Dim{Name: "tensor", Size: 2})
		if err != nil {
			return err
		}
		defer m.Close()
		replicas := make([]int, m.Comm("data").Size())
		if err := engine.AllGather(ctx, m.Comm("data"), replicas, []int{c.Rank()}); err != nil {
			return err
		}
		if c.Rank() == 6 {
			fmt.Printf("ranks %v hold shard %d of stage %d\n", replicas, m.Comm("tensor").Rank(), m.Comm("stage").Rank())
		}
		return nil
	})
	if err != nil {
		fmt.Println(err)
	}
	// Output: ranks [2 6 10] hold shard 0 of stage 1
}
