package schedule

import "github.com/lbcomm/lbcomm/internal/call"

// span is a run of elements as pass 0 sees it.
type span struct {
	offset int // where it starts in the caller's buffers
	slot   int // where it starts in Scratch, which holds a pass's spans without gaps
	count  int
	left   int // elements from offset to the end of its vector or block
}

// sub returns count elements of s, after the first skip.
func (s span) sub(skip, count int) span {
	return span{s.offset + skip, s.slot + skip, count, s.left - skip}
}

// partition is the data of one pass, in pieces that belong to a group's members.
type partition struct {
	pieces []span
	// joined says that each piece begins where the last one ends, on all ranks
	// and in all passes, so that a frame may hold several.
	joined bool
	// starts is set where member i has pieces[starts[i]:starts[i+1]], not just one.
	starts []int32
}

// of returns the pieces of members lo…hi−1.
func (c partition) of(lo, hi int) partition {
	if c.starts != nil {
		lo, hi = int(c.starts[lo]), int(c.starts[hi])
	}
	return partition{pieces: c.pieces[lo:hi], joined: c.joined}
}

// extent returns the span from c's first element to its last. Unless c is
// joined, only its slot and count mean anything.
func (c partition) extent() span {
	first, last := c.pieces[0], c.pieces[len(c.pieces)-1]
	before := last.slot - first.slot
	return span{first.offset, first.slot, before + last.count, before + last.left}
}

func (c partition) longest() int {
	n := 0
	for _, piece := range c.pieces {
		n = max(n, piece.count)
	}
	return n
}

// whole returns s as a partition of one piece.
func (b *builder) whole(s span) partition {
	b.spans = append(b.spans, s)
	return partition{pieces: b.spans[len(b.spans)-1:], joined: true}
}

// divide cuts s into n pieces, as even as whole cache lines allow.
func (b *builder) divide(s span, n int) partition {
	first, lines := len(b.spans), ceilDiv(s.count, b.line())
	lo := 0
	for i := 1; i <= n; i++ {
		hi := min(s.count, ceilDiv(lines*i, n)*b.line())
		b.spans = append(b.spans, s.sub(lo, hi-lo))
		lo = hi
	}
	return partition{pieces: b.spans[first:], joined: true}
}

// leading returns what a pass covers of a vector or block.
func (b *builder) leading(length int) span {
	return span{count: min(length, b.plan.Stride), left: length}
}

// blocks returns what a pass covers of each member's block. Without Counts,
// the blocks are packed and of equal length.
func (b *builder) blocks(g group, placed call.Blocks) partition {
	first, slot := len(b.spans), 0
	for i := range g.n {
		offset, length := placed.At(g.rank(i), b.Count)
		piece := b.leading(length)
		piece.offset, piece.slot = offset, slot
		b.spans = append(b.spans, piece)
		slot += piece.count
	}
	return partition{pieces: b.spans[first:], joined: b.joined}
}

// frameOf returns the kth frame of s, if it has one. An empty span has one empty frame.
func (b *builder) frameOf(s span, k int) (span, bool) {
	skip := k * b.frame
	return s.sub(skip, min(b.frame, s.count-skip)), k == 0 || skip < s.count
}

// frames returns the frames in which c travels.
func (b *builder) frames(c partition) []span {
	if c.joined {
		c = b.whole(c.extent())
	}
	first := len(b.spans)
	for _, piece := range c.pieces {
		for k := range b.frameCount(piece.count) {
			f, _ := b.frameOf(piece, k)
			b.spans = append(b.spans, f)
		}
	}
	return b.spans[first:]
}

func (b *builder) frameCount(count int) int { return max(1, ceilDiv(count, b.frame)) }

// line is the elements in a cache line.
func (b *builder) line() int { return max(1, cacheLine/b.ElemSize) }
