package kfac

// layout places the triangles of all layers in one buffer. Factors and inverses
// travel in that form. Each inverting rank's layers lie together, so that one
// reduce-scatter brings it their factors and one allgather shares its inverses.
type layout struct {
	layers []placement
	counts []int // of each inverting rank's block
	total  int
}

type placement struct {
	owner  int
	orders [2]int
	starts [2]int
}

func newLayout[T float](m model[T], ranks int, onRoot bool) layout {
	owners := ranks
	if onRoot {
		owners = 1
	}
	l := layout{layers: make([]placement, len(m)), counts: make([]int, ranks)}
	for owner := range owners {
		for i := owner; i < len(m); i += owners {
			p := placement{owner: owner, orders: m[i].orders()}
			for f, order := range p.orders {
				p.starts[f] = l.total
				l.total += triangleLen(order)
				l.counts[owner] += triangleLen(order)
			}
			l.layers[i] = p
		}
	}
	return l
}

// triangle returns factor f of a layer, within a buffer that omits the first skip elements.
func triangle[T float](buffer []T, skip int, p placement, f int) []T {
	return buffer[p.starts[f]-skip:][:triangleLen(p.orders[f])]
}

func sum(counts []int) (total int) {
	for _, n := range counts {
		total += n
	}
	return total
}
