package dist

import (
	"slices"

	"github.com/lbcomm/lbcomm/internal/call"
)

// block is the elements that go between this rank and a peer.
type block struct {
	peer int
	region
}

// route is one rank's part in moving a matrix from one distribution to another.
//
// There is no case for each pair of layouts. What p sends q is the intersection
// of p's old share and q's new one, which is a few strided submatrices of both their
// local parts, and without blocks just one. Permutations, all-to-alls within grid rows,
// allgathers and scatters are the patterns that those intersections happen to form.
type route struct {
	dst, src distribution
	// sum adds up the copies of each element in src, rather than taking one.
	sum bool
	// local is set on all ranks if none needs another.
	local bool

	// verb is AllToAllV, unless the blocks form an AllGatherV or a Broadcast of
	// all ranks of one grid.
	verb call.Verb
	root int

	sends    []block // by peer, without this rank
	receives []block // by peer, with this rank; in a sum, by region and then by grid rank
}

// newRoute is a pure function, which gives the n ranks matching routes.
func newRoute(dst, src distribution, sum bool, rank, n int) route {
	r := route{dst: dst, src: src, sum: sum, verb: call.AllToAllV}
	r.local = src.covers(dst, n) && (!sum || src.copies() == 1)
	if r.local {
		if mine := dst.shareOf(rank); !mine.none() {
			r.receives = []block{{rank, mine.intersect(mine)}}
		}
		return r
	}

	needs := make([]share, n)
	holders := make(map[share][]int)
	for p := range n {
		needs[p] = dst.shareOf(p)
		if held := src.shareOf(p); !held.none() {
			holders[held] = append(holders[held], p)
		}
	}
	for held, ranks := range holders {
		if held == src.shareOf(rank) || held.meets(needs[rank]) {
			if sum && src.gridRanks != nil {
				slices.SortFunc(ranks, func(p, q int) int { return src.gridRanks[p] - src.gridRanks[q] })
			}
			r.connect(held, ranks, needs, rank)
		}
	}
	byPeer := func(a, b block) int { return a.peer - b.peer }
	slices.SortFunc(r.sends, byPeer)
	if !sum {
		slices.SortFunc(r.receives, byPeer)
	}

	if dst.gridRanks == nil && !sum && src.copies() == 1 && !slices.ContainsFunc(needs, func(s share) bool { return s != everything }) {
		r.verb = call.AllGatherV
		if only := holders[everything]; only != nil {
			r.verb, r.root = call.Broadcast, only[0]
		}
	}
	return r
}

// connect adds rank's blocks of one share, which the holders have.
func (r *route) connect(held share, holders []int, needs []share, rank int) {
	link := func(from, to int) {
		switch rank {
		case to:
			r.receives = append(r.receives, block{from, held.intersect(needs[to])})
		case from:
			r.sends = append(r.sends, block{to, held.intersect(needs[to])})
		}
	}
	if len(holders) == 1 && holders[0] != rank {
		link(holders[0], rank)
		return
	}
	var lacking []int
	for q, need := range needs {
		switch {
		case !held.meets(need):
		case r.sum:
			for _, p := range holders {
				link(p, q)
			}
		case r.src.shareOf(q) == held:
			link(q, q)
		default:
			lacking = append(lacking, q)
		}
	}
	// Each holder serves an equal run of ranks, which tends to be the nearest.
	for i, q := range lacking {
		link(holders[i*len(holders)/len(lacking)], q)
	}
}

// isOrthogonalTo reports whether both routes are all-to-alls, one within the rows of a grid and
// the other within its columns. No two ranks are then peers on both. All ranks get the same answer.
func (r *route) isOrthogonalTo(other *route) bool {
	return r.keeps(MC) && other.keeps(MR) || r.keeps(MR) && other.keeps(MC)
}

// keeps reports whether r is an all-to-all on one grid that leaves the rows or the columns dealt by a.
func (r *route) keeps(a Axis) bool {
	return !r.local && r.verb == call.AllToAllV && r.dst.gridRanks == nil &&
		(r.src.Rows.kind() == a && r.dst.Rows == r.src.Rows || r.src.Cols.kind() == a && r.dst.Cols == r.src.Cols)
}

// terms returns how many blocks in a row of receives make one of the result.
func (r *route) terms() int {
	if r.sum {
		return r.src.copies()
	}
	return 1
}

// newRoutes returns the routes to take, one after the other. Where dst has several copies of
// each element, one stage would make a lone holder send them all, or every copy
// receive every term of a sum. Then the first stage serves one copy of each
// element, and the second is an allgather among the copies.
func newRoutes(dst, src distribution, sum bool, rank, n int) []route {
	direct := newRoute(dst, src, sum, rank, n)
	lone := src.copies() == 1 && src.largest() == everything
	if direct.local || dst.copies() == 1 || !sum && (!lone || direct.verb == call.Broadcast) {
		return []route{direct}
	}
	single := dst.in(dst.refined())
	return []route{newRoute(single, src, sum, rank, n), newRoute(dst, single, false, rank, n)}
}
