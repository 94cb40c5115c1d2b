package dist

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/internal/call"
)

var layouts = []Layout{
	{Star, Star}, {MC, Star}, {Star, MC}, {MR, Star}, {Star, MR}, {MC, MR}, {MR, MC},
	{VC, Star}, {Star, VC}, {VR, Star}, {Star, VR}, {Circ, Circ},
}

func on(height, width int, rows, cols Axis) distribution {
	return distribution{Layout: Layout{rows, cols}, height: height, width: width}
}

// peersOf3 returns the other ends of rank 3's blocks.
func peersOf3(blocks []block) (ranks []int) {
	for _, b := range blocks {
		if b.peer != 3 {
			ranks = append(ranks, b.peer)
		}
	}
	return ranks
}

// These are the collectives that Elemental uses, for rank 3 of a 2×3 grid: it is in
// a row with 1 and 5, and a column with 2.
func TestRoutesAreElementalsCollectives(t *testing.T) {
	row, column, everyone := []int{1, 5}, []int{2}, []int{0, 1, 2, 4, 5}
	for _, test := range []struct {
		src, dst Layout
		verb     call.Verb
		to, from []int
		blocks   int // different ones sent: 1 in an allgather
	}{
		{Layout{Star, Star}, Layout{MC, MR}, call.AllToAllV, nil, nil, 0},
		{Layout{MC, Star}, Layout{VC, Star}, call.AllToAllV, nil, nil, 0},
		{Layout{MC, MR}, Layout{MC, Star}, call.AllToAllV, row, row, 1},
		{Layout{VC, Star}, Layout{MC, Star}, call.AllToAllV, row, row, 1},
		{Layout{MC, MR}, Layout{Star, MR}, call.AllToAllV, column, column, 1},
		{Layout{Star, VR}, Layout{Star, MR}, call.AllToAllV, column, column, 1},
		{Layout{MC, Star}, Layout{Star, Star}, call.AllToAllV, column, column, 1},
		{Layout{MC, MR}, Layout{Star, Star}, call.AllGatherV, everyone, everyone, 1},
		{Layout{MC, MR}, Layout{VC, Star}, call.AllToAllV, row, row, 2},
		{Layout{MC, MR}, Layout{Star, VR}, call.AllToAllV, column, column, 1},
		{Layout{Star, VC}, Layout{Star, VR}, call.AllToAllV, []int{1}, []int{4}, 1},
		{Layout{MC, MR}, Layout{Circ, Circ}, call.AllToAllV, []int{0}, nil, 1},
		{Layout{Circ, Circ}, Layout{MC, MR}, call.AllToAllV, nil, []int{0}, 0},
		{Layout{Circ, Circ}, Layout{Star, Star}, call.Broadcast, nil, []int{0}, 0},
	} {
		name := fmt.Sprint(test.src, " to ", test.dst)
		routes := newRoutes(on(2, 3, test.dst.Rows, test.dst.Cols), on(2, 3, test.src.Rows, test.src.Cols), false, 3, 6)
		require.Len(t, routes, 1, name)
		r := routes[0]
		assert.Equal(t, test.verb, r.verb, name)
		assert.Equal(t, test.to == nil && test.from == nil, r.local, name)
		assert.Equal(t, test.to, peersOf3(r.sends), name)
		assert.Equal(t, test.from, peersOf3(r.receives), name)
		assert.Len(t, slices.CompactFunc(r.sends, func(a, b block) bool { return a.region == b.region }), test.blocks, name)
	}
}

// fraction returns how much of a large matrix the blocks are.
func fraction(blocks []block, but int) (sum float64) {
	for _, b := range blocks {
		if b.peer != but {
			sum += 1 / float64(b.rows.fine.stride*b.cols.fine.stride)
		}
	}
	return sum
}

func TestRoutesMatchAndShareTheLoad(t *testing.T) {
	const height, width, n = 4, 6, 24
	for _, from := range layouts {
		for _, to := range layouts {
			src, dst := on(height, width, from.Rows, from.Cols), on(height, width, to.Rows, to.Cols)
			type message struct {
				stage, from, to int
				region
			}
			unmatched := map[message]int{}
			var mostSent, mostReceived float64
			for rank := range n {
				var sent, received float64
				for stage, r := range newRoutes(dst, src, false, rank, n) {
					for _, b := range r.sends {
						unmatched[message{stage, rank, b.peer, b.region}]++
					}
					for _, b := range r.receives {
						if b.peer != rank {
							unmatched[message{stage, b.peer, rank, b.region}]--
						}
					}
					if r.verb != call.Broadcast {
						sent += fraction(r.sends, rank)
					}
					received += fraction(r.receives, rank)
				}
				var lacking float64
				if need, held := dst.shareOf(rank), src.shareOf(rank); !need.none() {
					lacking = fraction([]block{{region: need.intersect(need)}}, -1)
					if held.meets(need) {
						lacking -= fraction([]block{{region: held.intersect(need)}}, -1)
					}
				}
				if from.Rows != Circ || rank != 0 { // a root that scatters gets some back in the allgather
					require.InDelta(t, lacking, received, 1e-9, "%v to %v", from, to)
				}
				mostSent, mostReceived = max(mostSent, sent), max(mostReceived, received)
			}
			for m, count := range unmatched {
				require.Zero(t, count, "%v to %v: %+v", from, to, m)
			}
			if from.Rows == Circ {
				assert.Less(t, mostSent, 1.5, "%v to %v", from, to)
			} else {
				assert.LessOrEqual(t, mostSent, 1.5*mostReceived, "%v to %v", from, to)
			}
		}
	}
}

func TestSchemeMovesTheSmallMatrices(t *testing.T) {
	choose := func(a, b, c Layout, tB bool, m, n, k int) scheme {
		of := func(l Layout, rows, cols int) operand {
			return operand{distribution: on(4, 4, l.Rows, l.Cols), rows: rows, cols: cols}
		}
		p := product{
			a: factor{of(a, m, k), indexI, indexK}, b: factor{of(b, k, n), indexK, indexJ}, c: factor{of(c, m, n), indexI, indexJ},
			extent: [3]int{m, n, k}, n: 16,
		}
		if tB {
			p.b = factor{of(b, n, k), indexJ, indexK}
		}
		return p.choose()
	}
	block, whole, samples := Layout{MC, MR}, Layout{Star, Star}, Layout{Star, VC}
	assert.Equal(t, scheme{[3]Axis{MC, MR, Star}, indexK}, choose(block, block, block, false, 4096, 4096, 4096), "stationary C")
	assert.Equal(t, scheme{[3]Axis{MC, Star, MR}, indexJ}, choose(block, block, block, false, 4096, 512, 4096), "stationary A")
	assert.Equal(t, scheme{[3]Axis{Star, MR, MC}, indexI}, choose(block, block, block, false, 512, 4096, 4096), "stationary B")
	assert.Equal(t, [3]Axis{Star, Star, VC}, choose(block, block, block, false, 64, 64, 1<<16).axes, "dot products")
	assert.Equal(t, [3]Axis{Star, VC, Star}, choose(whole, samples, samples, false, 512, 256, 784).axes, "data-parallel forward")
	assert.Equal(t, [3]Axis{Star, Star, VC}, choose(samples, samples, whole, true, 128, 784, 4096).axes, "data-parallel gradient")

	tiled, heads := Layout{MC.Block(64), MR.Block(32)}, Layout{Star, VC.Block(96)}
	assert.Equal(t, [3]Axis{tiled.Rows, tiled.Cols, Star}, choose(tiled, tiled, tiled, false, 4096, 4096, 4096).axes, "stationary C in blocks")
	assert.Equal(t, [3]Axis{tiled.Rows, Star, tiled.Cols}, choose(tiled, tiled, tiled, false, 4096, 512, 4096).axes, "stationary A in blocks")
	assert.Equal(t, [3]Axis{Star, Star, heads.Cols}, choose(heads, heads, whole, true, 128, 256, 3072).axes, "a row-parallel layer")
}

func TestOrthogonalRoutesHaveNoPeerInCommon(t *testing.T) {
	const height, width, rank = 2, 4, 3
	var routes []route
	for _, from := range layouts {
		for _, to := range layouts {
			routes = append(routes, newRoute(on(height, width, to.Rows, to.Cols), on(height, width, from.Rows, from.Cols), false, rank, height*width))
		}
	}
	orthogonal := 0
	for _, r := range routes {
		for _, other := range routes {
			if r.isOrthogonalTo(&other) {
				orthogonal++
				for _, peer := range peersOf3(slices.Concat(r.sends, r.receives)) {
					require.NotContains(t, peersOf3(slices.Concat(other.sends, other.receives)), peer)
				}
			}
		}
	}
	assert.Positive(t, orthogonal)
}
