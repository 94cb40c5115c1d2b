package gpu

import (
	"context"

	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/elem"
)

// stage carries the blocks between islands, as host collectives on chunks.
func (b *builtin) stage(ctx context.Context, inner call.Runner, c *Call) error {
	l, rank := &c.Layout, b.info.Rank
	spec := call.Spec{Verb: l.host, Type: elem.Uint8, Root: c.Spec.Root}
	reduces := c.Spec.Verb.Reduces()
	if reduces {
		spec.Type, spec.Op = c.Spec.Type, c.Spec.Op
	}
	// A block that has gone within an island is left out, unless the host call
	// takes it to all ranks anyway.
	block := func(buffer Buffer, span Span, peer int) piece {
		delivered := !reduces && b.leaders[peer] == b.leaders[rank]
		if delivered && !l.fansOut() {
			return piece{}
		}
		return piece{ptr: buffer.At(span.Offset), bytes: span.Len, skip: delivered}
	}
	t := transfer{longest: l.Longest, pieces: 1, inPlace: !l.srcSplit && !l.dstSplit}
	if l.srcSplit || l.dstSplit {
		t.pieces = l.ranks
	}
	for _, to := range l.peers(l.srcSplit, l.toRoot, rank) {
		p := block(c.Src, l.Sent(rank, to), to)
		p.skip = false // other islands need it
		t.out = append(t.out, p)
	}
	for _, from := range l.peers(l.dstSplit, l.fromRoot, rank) {
		t.in = append(t.in, block(c.Dst, l.Received(from, rank), from))
	}

	isRoot := rank == l.root
	return c.GPU.relay(t, func(out, in chunk) error {
		spec.Src, spec.Dst = out.data, in.data
		if l.srcSplit && (isRoot || !l.fromRoot) {
			spec.Send.Counts = out.counts(spec.Type)
		}
		if l.dstSplit && (isRoot || !l.toRoot) {
			spec.Recv.Counts = in.counts(spec.Type)
		}
		if spec.Verb == call.Broadcast {
			spec.Src = nil
		}
		_, err := inner.Run(ctx, spec)
		return err
	})
}

// peers returns a rank for each block of a buffer: all if it is split, or else
// one that gets or gives the whole.
func (l *Layout) peers(split, rooted bool, rank int) []int {
	switch {
	case split:
		all := make([]int, l.ranks)
		for i := range all {
			all[i] = i
		}
		return all
	case rooted:
		return []int{l.root}
	default:
		return []int{rank}
	}
}
