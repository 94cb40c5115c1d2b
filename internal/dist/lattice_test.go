package dist

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/lbcomm/lbcomm/internal/elem"
)

func drawCycle(t *rapid.T) cycle {
	stride := rapid.IntRange(1, 6).Draw(t, "stride")
	if stride == 1 {
		return all
	}
	return cycle{rapid.IntRange(0, stride-1).Draw(t, "first"), stride, rapid.SampledFrom([]int{1, 2, 3, 4, 6, 7, 12}).Draw(t, "block")}
}

// indicesOf returns those in an interval that all cycles have, by the definition.
func indicesOf(in interval, cycles ...cycle) (indices []int) {
	for i := in.lo; i < in.hi; i++ {
		if !slices.ContainsFunc(cycles, func(c cycle) bool { return i/c.block%c.stride != c.first }) {
			indices = append(indices, i)
		}
	}
	return indices
}

func expand(ls ...lattice) (indices []int) {
	for _, l := range ls {
		for n := range l.len() {
			i := l.first
			for _, each := range l.loops {
				i, n = i+n%each.count*each.step, n/each.count
			}
			indices = append(indices, i)
		}
	}
	return indices
}

func TestIntersectionOfCycles(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		for range 10 {
			c, d := drawCycle(t), drawCycle(t)
			period := interval{0, c.period() * d.period()}
			common := indicesOf(period, c, d)
			require.Equal(t, common != nil, c.meets(d))
			require.Equal(t, len(common) == d.count(period.hi), c.covers(d))
			if common == nil {
				continue
			}
			lo := rapid.IntRange(0, 100).Draw(t, "lo")
			in := interval{lo, lo + rapid.IntRange(0, 500).Draw(t, "length")}
			ls := c.intersect(d).appendLattices(nil, in)
			require.Equal(t, indicesOf(in, c, d), slices.Sorted(slices.Values(expand(ls...))))
			for _, held := range []cycle{c, d} {
				var want, got []int
				for _, i := range expand(ls...) {
					want = append(want, held.count(i))
				}
				for _, l := range ls {
					got = append(got, expand(numbering{held: held}.offsets(l, 0, 1))...)
				}
				require.Equal(t, want, got)
			}
		}
	})
}

func TestLongIntersectionsHaveFewLattices(t *testing.T) {
	const n = 1 << 24
	for _, test := range []struct{ block, other, most int }{{1, 1, 1}, {64, 64, 3}, {1, n / 4, 1}, {2, 64, 4}, {7, 11, 30}, {997, 1009, 2000}} {
		x := cycle{1, 4, test.block}.intersect(cycle{1, 4, test.other})
		assert.LessOrEqual(t, len(x.appendLattices(nil, interval{5, n})), test.most, test)
	}
}

func TestCombsCoverAnIntervalWithinTheirQuotas(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var quotas [2]quota
		for i := range quotas {
			quotas[i] = quota{drawCycle(t), rapid.IntRange(1, 14).Draw(t, "limit")}
			quotas[i].first = 0
		}
		lo := rapid.IntRange(0, 20).Draw(t, "lo")
		in := interval{lo, lo + rapid.IntRange(1, 150).Draw(t, "length")}
		cut := newCutting(in.len(), quotas[0], quotas[1])
		var covered []int
		for _, c := range cut.combs(in) {
			covered = append(covered, expand(c.lattices(all.intersect(all))...)...)
			for _, q := range quotas {
				require.LessOrEqual(t, cut.most(q.cycle), q.limit)
				for first := range q.stride {
					require.LessOrEqual(t, total(c.lattices(cycle{first, q.stride, q.block}.intersect(all))), cut.most(q.cycle))
				}
			}
		}
		require.Equal(t, indicesOf(in), slices.Sorted(slices.Values(covered)))
	})
}

func TestRanksWithOneLongBlockEachSendInTheSameRounds(t *testing.T) {
	const ranks, n = 8, 1 << 12
	rounds := func(block int) int {
		dst, src := on(ranks, 1, Star, VC.Block(block)), on(ranks, 1, VC.Block(block), Star)
		st := stage{route: &newRoutes(dst, src, false, 0, ranks)[0]}
		st.to.Type = elem.Float32
		return len(st.tiles(whole(n, n), 1<<20))
	}
	assert.Equal(t, rounds(1), rounds(n/ranks))
}
