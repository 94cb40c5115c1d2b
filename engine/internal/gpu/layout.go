package gpu

import (
	"context"
	"fmt"

	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/elem"
)

// Span is part of a buffer, in bytes.
type Span struct{ Offset, Len int }

// pattern says who sends what to whom in a verb.
type pattern struct {
	fromRoot, toRoot bool      // only the root sends, or receives
	srcSplit         bool      // src holds a block for each receiver, not one for all
	dstSplit         bool      // dst holds a block from each sender
	varying          bool      // a V form
	host             call.Verb // carries the staged chunks
}

var patterns = [call.NumVerbs]pattern{
	call.Broadcast:      {fromRoot: true, host: call.Broadcast},
	call.Reduce:         {toRoot: true, host: call.Reduce},
	call.AllReduce:      {host: call.AllReduce},
	call.ReduceScatter:  {srcSplit: true, host: call.ReduceScatterV},
	call.ReduceScatterV: {srcSplit: true, varying: true, host: call.ReduceScatterV},
	call.Gather:         {toRoot: true, dstSplit: true, host: call.GatherV},
	call.GatherV:        {toRoot: true, dstSplit: true, varying: true, host: call.GatherV},
	call.AllGather:      {dstSplit: true, host: call.AllGatherV},
	call.AllGatherV:     {dstSplit: true, varying: true, host: call.AllGatherV},
	call.Scatter:        {fromRoot: true, srcSplit: true, host: call.ScatterV},
	call.ScatterV:       {fromRoot: true, srcSplit: true, varying: true, host: call.ScatterV},
	call.AllToAll:       {srcSplit: true, dstSplit: true, host: call.AllToAllV},
	call.AllToAllV:      {srcSplit: true, dstSplit: true, varying: true, host: call.AllToAllV},
}

// fansOut reports whether all ranks get the same data.
func (p pattern) fansOut() bool { return !p.srcSplit && !p.toRoot }

// Layout describes any collective as one block for each pair of ranks. In a
// reduction, the blocks that a rank receives coincide.
type Layout struct {
	pattern
	ranks, root int
	block       int    // the length of every block, except in a V form
	spans       []Span // in a V form: for each rank, its sent blocks, then its received ones
}

// Sent returns the part of from's src that goes to the rank to.
func (l *Layout) Sent(from, to int) Span { return l.span(from, to, l.srcSplit, to, 2*from) }

// Received returns the part of to's dst that comes from the rank from.
func (l *Layout) Received(from, to int) Span { return l.span(from, to, l.dstSplit, from, 2*to+1) }

func (l *Layout) span(from, to int, split bool, peer, row int) Span {
	switch {
	case l.fromRoot && from != l.root, l.toRoot && to != l.root:
		return Span{}
	case l.varying:
		return l.spans[row*l.ranks+peer]
	case split:
		return Span{peer * l.block, l.block}
	default:
		return Span{0, l.block}
	}
}

// Longest returns the length of the longest block.
func (l *Layout) Longest() int {
	longest := l.block
	for from := 0; l.varying && from < l.ranks; from++ {
		for to := range l.ranks {
			longest = max(longest, l.Sent(from, to).Len)
		}
	}
	return longest
}

// newLayout returns the Layout of a valid call. A V form has yet to be shared.
func newLayout(s *call.Spec, rank, ranks int) Layout {
	l := Layout{pattern: patterns[s.Verb], ranks: ranks, root: s.Root}
	size := s.Type.Size()
	switch {
	case l.varying:
		l.spans = make([]Span, 2*ranks*ranks)
		sent, received := l.rows(rank)
		fillRow(sent, l.srcSplit, s.Send, s.SrcLen, size)
		fillRow(received, l.dstSplit, s.Recv, s.DstLen, size)
	case l.srcSplit && l.dstSplit:
		l.block = s.SrcLen / ranks * size
	case l.srcSplit || l.fromRoot:
		l.block = s.DstLen * size
	default:
		l.block = s.SrcLen * size
	}
	return l
}

func (l *Layout) rows(rank int) (sent, received []Span) {
	both := l.spans[2*rank*l.ranks:][:2*l.ranks]
	return both[:l.ranks], both[l.ranks:]
}

// fillRow leaves row empty if blocks has no counts, as away from the root.
func fillRow(row []Span, split bool, blocks call.Blocks, whole, size int) {
	offset := 0
	for i := range row {
		if !split {
			row[i] = Span{0, whole * size}
		} else if i < len(blocks.Counts) {
			if i < len(blocks.Offsets) {
				offset = blocks.Offsets[i]
			}
			row[i] = Span{offset * size, blocks.Counts[i] * size}
			offset += blocks.Counts[i]
		}
	}
}

// CountError says that two ranks disagree on the length of a block.
type CountError struct {
	From, To       int // world ranks
	Sent, Expected int // elements
}

func (e *CountError) Error() string {
	return fmt.Sprintf("rank %d sends %d elements to rank %d, which expects %d", e.From, e.Sent, e.To, e.Expected)
}

// share tells all ranks the blocks of a V form, and checks both ends of each.
func (l *Layout) share(ctx context.Context, inner call.Runner, info *call.Info, t elem.Type) error {
	if err := allGather(ctx, inner, l.spans, l.spans[2*info.Rank*l.ranks:][:2*l.ranks]); err != nil {
		return err
	}
	for from := range l.ranks {
		for to := range l.ranks {
			if sent, expected := l.Sent(from, to).Len, l.Received(from, to).Len; sent != expected {
				return &CountError{info.Members[from].World, info.Members[to].World, sent / t.Size(), expected / t.Size()}
			}
		}
	}
	return nil
}

// allGather gathers values that hold no pointers.
func allGather[T any](ctx context.Context, inner call.Runner, all, own []T) error {
	_, err := inner.Run(ctx, call.Spec{Verb: call.AllGather, Type: elem.Uint8, Dst: elem.Bytes(all), Src: elem.Bytes(own)})
	return err
}
