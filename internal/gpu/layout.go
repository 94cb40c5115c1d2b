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
	// Longest is the length of the longest block, and except in a V form of all.
	Longest int
	// In a V form, rows has for some ranks their sent blocks, then their received
	// ones: for this rank, and in a leader for its island.
	rows [][]Span
}

// Sent returns the part of from's src that goes to the rank to.
func (l *Layout) Sent(from, to int) Span {
	if l.varying {
		return l.rows[from][to]
	}
	return l.uniform(from, to, l.srcSplit, to)
}

// Received returns the part of to's dst that comes from the rank from.
func (l *Layout) Received(from, to int) Span {
	if l.varying {
		return l.rows[to][l.ranks+from]
	}
	return l.uniform(from, to, l.dstSplit, from)
}

func (l *Layout) uniform(from, to int, split bool, index int) Span {
	switch {
	case !l.connects(from, to):
		return Span{}
	case split:
		return Span{index * l.Longest, l.Longest}
	default:
		return Span{0, l.Longest}
	}
}

func (l *Layout) connects(from, to int) bool {
	return (!l.fromRoot || from == l.root) && (!l.toRoot || to == l.root)
}

// newLayout returns the Layout of a valid call. A V form has yet to agree.
func newLayout(s *call.Spec, rank, ranks int) Layout {
	l := Layout{pattern: patterns[s.Verb], ranks: ranks, root: s.Root}
	size := s.Type.Size()
	switch {
	case l.varying:
		row := make([]Span, 2*ranks)
		fillRow(row[:ranks], l.srcSplit, s.Send, s.SrcLen, size)
		fillRow(row[ranks:], l.dstSplit, s.Recv, s.DstLen, size)
		for peer := range ranks {
			if !l.connects(rank, peer) {
				row[peer] = Span{}
			}
			if !l.connects(peer, rank) {
				row[ranks+peer] = Span{}
			}
			l.Longest = max(l.Longest, row[peer].Len)
		}
		l.rows = make([][]Span, ranks)
		l.rows[rank] = row
	case l.srcSplit && l.dstSplit:
		l.Longest = s.SrcLen / ranks * size
	case l.srcSplit || l.fromRoot:
		l.Longest = s.DstLen * size
	default:
		l.Longest = s.SrcLen * size
	}
	return l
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

// agree checks both ends of each block of a V form, and finds the longest.
func (l *Layout) agree(ctx context.Context, inner call.Runner, info *call.Info, t elem.Type) error {
	type lengths struct{ block, longest int }
	told, heard := make([]lengths, l.ranks), make([]lengths, l.ranks)
	for to := range told {
		told[to] = lengths{l.Sent(info.Rank, to).Len, l.Longest}
	}
	if _, err := inner.Run(ctx, call.Spec{Verb: call.AllToAll, Type: elem.Uint8, Dst: elem.Bytes(heard), Src: elem.Bytes(told)}); err != nil {
		return err
	}
	for from, sent := range heard {
		if expected := l.Received(from, info.Rank).Len; sent.block != expected {
			return &CountError{info.Members[from].World, info.Members[info.Rank].World, sent.block / t.Size(), expected / t.Size()}
		}
		l.Longest = max(l.Longest, sent.longest)
	}
	return nil
}

// gatherRows gives each leader the blocks of its island in a V form.
func (l *Layout) gatherRows(ctx context.Context, inner call.Runner, rank int, leaders []int) error {
	spec := call.Spec{Verb: call.AllToAllV, Type: elem.Uint8, Sparse: true, Src: elem.Bytes(l.rows[rank])}
	spec.Send.Counts, spec.Recv.Counts = make([]int, l.ranks), make([]int, l.ranks)
	spec.Send.Counts[leaders[rank]] = len(spec.Src)
	var island []int
	for peer, leader := range leaders {
		if leader == rank {
			island, spec.Recv.Counts[peer] = append(island, peer), len(spec.Src)
		}
	}
	rows := make([]Span, len(island)*2*l.ranks)
	for i, peer := range island {
		l.rows[peer] = rows[i*2*l.ranks:][:2*l.ranks]
	}
	spec.Dst = elem.Bytes(rows)
	_, err := inner.Run(ctx, spec)
	return err
}

// allGather gathers values that hold no pointers.
func allGather[T any](ctx context.Context, inner call.Runner, all, own []T) error {
	_, err := inner.Run(ctx, call.Spec{Verb: call.AllGather, Type: elem.Uint8, Dst: elem.Bytes(all), Src: elem.Bytes(own)})
	return err
}
