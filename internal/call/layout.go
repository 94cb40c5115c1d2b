package call

// Span is part of a buffer, in bytes.
type Span struct{ Offset, Len int }

// Of returns that part of buf.
func (s Span) Of(buf []byte) []byte { return buf[s.Offset:][:s.Len] }

// Window returns at most n bytes of s, after its first skip.
func (s Span) Window(skip, n int) Span {
	skip = min(skip, s.Len)
	return Span{s.Offset + skip, min(n, s.Len-skip)}
}

// Share returns the ith of n consecutive parts of s, which are as even as whole units allow.
func (s Span) Share(i, n, unit int) Span {
	units := (s.Len + unit - 1) / unit
	start, end := units*i/n*unit, units*(i+1)/n*unit
	return s.Window(start, end-start)
}

// At returns where a rank's block lies, in elements. b has its offsets spelled out, or is
// empty and then stands for packed blocks of equal length.
func (b Blocks) At(rank, equal int) (offset, count int) {
	if b.Counts == nil {
		return rank * equal, equal
	}
	return b.Offsets[rank], b.Counts[rank]
}

// Pattern says who sends what to whom in a collective.
type Pattern struct {
	FromRoot bool // only the root sends
	ToRoot   bool // only the root receives
	SplitSrc bool // src holds a block for each receiver, and not one for all
	SplitDst bool // dst holds a block from each sender
}

var patterns = [NumVerbs]Pattern{
	Broadcast:      {FromRoot: true},
	Reduce:         {ToRoot: true},
	ReduceScatter:  {SplitSrc: true},
	ReduceScatterV: {SplitSrc: true},
	Gather:         {ToRoot: true, SplitDst: true},
	GatherV:        {ToRoot: true, SplitDst: true},
	AllGather:      {SplitDst: true},
	AllGatherV:     {SplitDst: true},
	Scatter:        {FromRoot: true, SplitSrc: true},
	ScatterV:       {FromRoot: true, SplitSrc: true},
	AllToAll:       {SplitSrc: true, SplitDst: true},
	AllToAllV:      {SplitSrc: true, SplitDst: true},
}

// FansOut reports whether all ranks get the same data.
func (p Pattern) FansOut() bool { return !p.SplitSrc && !p.ToRoot }

// Layout describes a rank's part in any collective as one block to and one block from
// each rank. In a reduction, the blocks that it receives coincide.
type Layout struct {
	Pattern
	Rank, Ranks, Root int

	elemSize   int
	own        int // elements in a buffer that is not split, and in each of equal blocks
	send, recv Blocks
}

// Layout returns the layout of a collective on one of so many ranks. It shares v's memory.
// Unless the verb is a V form, rank may be another than the one that made the call.
func (v *Valid) Layout(rank, ranks int) Layout {
	return Layout{patterns[v.Verb], rank, ranks, v.Root, v.Type.Size(), v.Own, v.Send, v.Recv}
}

// Sent returns the part of src that goes to a rank.
func (l *Layout) Sent(to int) Span { return l.block(l.Rank, to, l.SplitSrc, &l.send, to) }

// Received returns the part of dst that comes from a rank.
func (l *Layout) Received(from int) Span { return l.block(from, l.Rank, l.SplitDst, &l.recv, from) }

func (l *Layout) block(from, to int, split bool, blocks *Blocks, peer int) Span {
	if l.FromRoot && from != l.Root || l.ToRoot && to != l.Root {
		return Span{}
	}
	offset, count := 0, l.own
	if split {
		offset, count = blocks.At(peer, l.own)
	}
	return Span{offset * l.elemSize, count * l.elemSize}
}

// LongestSent returns the bytes in the longest block that the rank sends.
func (l *Layout) LongestSent() (bytes int) {
	for to := range l.Ranks {
		bytes = max(bytes, l.Sent(to).Len)
	}
	return bytes
}
