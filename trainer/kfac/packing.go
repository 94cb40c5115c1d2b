package kfac

import "slices"

// packing places the triangles of all layers in one buffer. Factors and inverses
// travel in that form. Each inverting rank's layers lie together, so that one
// reduce-scatter brings it their factors and one allgather shares its inverses.
type packing struct {
	layers []placement
	counts []int // of each inverting rank's block
	total  int
}

type placement struct {
	owner  int
	orders [2]int
	starts [2]int
}

func newPacking[T float](m model[T], ranks int, onRoot bool) packing {
	owners := ranks
	if onRoot {
		owners = 1
	}
	l := packing{layers: make([]placement, len(m)), counts: make([]int, ranks)}
	for i := range m {
		l.layers[i] = placement{owner: i % owners, orders: m[i].orders()}
	}
	return l.placed()
}

// triangle returns factor f of a layer, within a buffer that omits the first skip elements.
func triangle[T float](buffer []T, skip int, p placement, f int) []T {
	return buffer[p.starts[f]-skip:][:triangleLen(p.orders[f])]
}

// only returns the packing in which the layers that fail the test take no room.
func (l packing) only(keep func(layer int) bool) packing {
	part := packing{layers: slices.Clone(l.layers), counts: make([]int, len(l.counts))}
	for i := range part.layers {
		if !keep(i) {
			part.layers[i].orders = [2]int{}
		}
	}
	return part.placed()
}

// placed returns l with starts, counts and total worked out from the owners and orders.
func (l packing) placed() packing {
	for _, p := range l.layers {
		l.counts[p.owner] += p.len()
	}
	next := make([]int, len(l.counts))
	for owner, n := range l.counts {
		next[owner], l.total = l.total, l.total+n
	}
	for i := range l.layers {
		p := &l.layers[i]
		p.starts = [2]int{next[p.owner], next[p.owner] + triangleLen(p.orders[inputFactor])}
		next[p.owner] += p.len()
	}
	return l
}

// len returns the elements in both triangles.
func (p placement) len() int {
	return triangleLen(p.orders[inputFactor]) + triangleLen(p.orders[errorFactor])
}

// blockStart returns where the block of an inverting rank starts.
func (l packing) blockStart(rank int) int { return sum(l.counts[:rank]) }

func sum(counts []int) (total int) {
	for _, n := range counts {
		total += n
	}
	return total
}
