package dist

import "github.com/lbcomm/lbcomm/internal/call"

// packing is where the blocks of a round lie, end to end, in the buffer of one direction.
type packing struct {
	call.Blocks
	total int // elements
	own   int // of those, the ones that are this rank's already
}

func newPacking(ranks int) packing {
	return packing{Blocks: call.Blocks{Counts: make([]int, ranks), Offsets: make([]int, ranks)}}
}

// parcel is what a tile has of a block, and its offset in a packing.
type parcel struct {
	selection
	peer, offset int
}

// addSends appends the blocks that this rank sends of a tile. Equal ones get the same room,
// and are returned once.
func (p *packing) addSends(t tile) (parcels []parcel) {
	known := make(map[region]parcel)
	for _, b := range t.sends {
		each, seen := known[b.region]
		if !seen {
			each = parcel{t.selection(b.region), b.peer, p.total}
			known[b.region] = each
			parcels = append(parcels, each)
			p.total += each.len()
		}
		if count := each.len(); count > 0 {
			p.Counts[b.peer], p.Offsets[b.peer] = count, each.offset
		}
	}
	return parcels
}

// addReceives appends the blocks that a rank receives of a tile, and returns those that have
// elements. Its own takes room only as a term of a sum, or in an allgather, which insists on
// delivering it.
func (p *packing) addReceives(t tile, rank int) (parcels []parcel) {
	for _, b := range t.receives {
		each := parcel{t.selection(b.region), b.peer, p.total}
		count := each.len()
		if count == 0 {
			continue
		}
		parcels = append(parcels, each)
		delivered := b.peer != rank || t.verb == call.AllGatherV
		if delivered {
			p.Counts[b.peer], p.Offsets[b.peer] = count, p.total
		}
		if delivered || t.terms() > 1 {
			p.total += count
			if b.peer == rank {
				p.own += count
			}
		}
	}
	return parcels
}
