package cores

import (
	"fmt"
	"slices"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// twoSockets has 8 cores that alternate between two nodes; threads i and i+8 are one core.
func twoSockets() fstest.MapFS {
	sysfs := fstest.MapFS{}
	for cpu := range 16 {
		sysfs[fmt.Sprintf("cpu%d/node%d", cpu, cpu%2)] = &fstest.MapFile{}
		sysfs[fmt.Sprintf("cpu%d/topology/thread_siblings_list", cpu)] = &fstest.MapFile{Data: fmt.Appendf(nil, "%d,%d\n", cpu%8, cpu%8+8)}
	}
	return sysfs
}

func TestShare(t *testing.T) {
	all := []int{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}
	for _, c := range []struct {
		allowed []int
		ranks   int
		want    [][]int
	}{
		{all, 1, [][]int{{0, 8, 2, 10, 4, 12, 6, 14, 1, 9, 3, 11, 5, 13, 7, 15}}},
		{all, 2, [][]int{{0, 8, 2, 10, 4, 12, 6, 14}, {1, 9, 3, 11, 5, 13, 7, 15}}},
		{all, 3, [][]int{{0, 8, 2, 10}, {4, 12, 6, 14}, {1, 9, 3, 11, 5, 13, 7, 15}}},
		{all, 8, [][]int{{0, 8}, {2, 10}, {4, 12}, {6, 14}, {1, 9}, {3, 11}, {5, 13}, {7, 15}}},
		{all, 9, nil},
		{[]int{2, 3, 10}, 4, [][]int{{2, 10}, {2, 10}, {3}, {3}}},
		{[]int{2, 3, 4, 10}, 3, [][]int{{2, 10}, {4}, {3}}},
		{nil, 1, nil},
	} {
		require.Equal(t, c.want, describe(twoSockets(), c.allowed).Share(c.ranks), "%d ranks on %v", c.ranks, c.allowed)
	}
}

func TestWithoutSysfsEveryThreadIsACore(t *testing.T) {
	require.Equal(t, Machine{{{1}, {5}}}, describe(fstest.MapFS{}, []int{1, 5}))
}

func TestSharesAreDisjointAndNeverEmpty(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var m Machine
		total := 0
		for _, size := range rapid.SliceOfN(rapid.IntRange(1, 9), 1, 6).Draw(t, "nodes") {
			node := make([]Core, size)
			for i := range node {
				node[i] = Core{total}
				total++
			}
			m = append(m, node)
		}
		n := rapid.IntRange(1, total).Draw(t, "ranks")
		shares := m.Share(n)
		require.Len(t, shares, n)
		for _, share := range shares {
			require.NotEmpty(t, share)
		}
		require.IsIncreasing(t, slices.Concat(shares...))
	})
}
