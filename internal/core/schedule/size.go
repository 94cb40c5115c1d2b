package schedule

import "github.com/lbcomm/lbcomm/internal/call"

// Sizes in bytes. In a reduction they count the partials, which may be wider than the inputs.
const (
	laneBytes   = 32 << 10  // the least that is worth a lane of its own
	storeWindow = 512 << 10 // the longest pass that a rank may hold whole in Scratch
	packWindow  = 256 << 10 // likewise, where it may hold several copies
	joinWindow  = 8 << 20   // the longest pass that stays in the caller's buffers
	chainChunk  = 32 << 10  // a frame of the ordered chain, which drains in each pass
)

// peersAhead is how many peers a rank serves at once when it has to serve all.
const peersAhead = 8

// size works out a method's frames and passes, and reports whether it can serve.
func (b *builder) size(m method, twoLevel bool, d data) (c choice, ok bool) {
	c = choice{method: m, twoLevel: twoLevel, lanes: 1}
	n, l := b.participants(c)
	bytes, frame := d.total*b.PartialSize, l.chunk
	ok = m != direct && m != split || n <= l.directRanks
	switch {
	case m == chain && b.Ordered:
		frame = chainChunk
	case m == gatherFold || b.transposes(m):
		frame = packWindow
	}

	pass := frame // bytes of the vector, or of each block
	switch b.Verb {
	case call.GatherV, call.ScatterV, call.AllToAllV:
		// Other ranks have other lengths, so the stride cannot be fitted to them.
		c.frame = frame / b.PartialSize
		c.stride, c.passes = c.frame, max(1, ceilDiv(d.longest, c.frame))
		return c, true
	case call.Reduce, call.AllReduce:
		pass = b.vectorPass(c, n, frame)
		if twoLevel && b.Verb == call.AllReduce && b.t.largest <= sharedMemory.directRanks {
			c.lanes = max(1, min(b.t.smallest, bytes/laneBytes))
			pass *= c.lanes
		}
	case call.Scan, call.ExScan:
		pass = min(frame, packWindow) // a rank holds up to four frames
	case call.ReduceScatter, call.ReduceScatterV, call.AllGather, call.AllGatherV, call.Gather, call.Scatter, call.AllToAll:
		window := b.blockWindow(c)
		c.joined = window > 0 && bytes <= window
		switch {
		case c.joined:
			pass = window
		case m == ring:
			pass = Buffered * frame
		case window > 0 && b.Verb.Reduces():
			pass = window / b.t.size
		}
		ok = ok && (c.joined || !b.transposes(m))
	}
	if m == gatherFold {
		ok = bytes <= packWindow && n*d.total*b.ElemSize <= storeWindow
	}

	// Passes of equal length keep the last one's pieces even.
	most := max(1, pass/b.PartialSize)
	c.frame, c.passes = frame/b.PartialSize, max(1, ceilDiv(d.longest, most))
	c.stride = min(most, max(1, ceilDiv(ceilDiv(d.longest, c.passes), b.line()))*b.line())
	return c, ok
}

// transposes reports whether m is Bruck's all-to-all, which holds all blocks at once.
func (b *builder) transposes(m method) bool {
	return m == bruck && (b.Verb == call.AllToAll || b.Verb == call.ReduceScatter)
}

// vectorPass returns the bytes that a lane of Reduce or AllReduce takes in a pass.
func (b *builder) vectorPass(c choice, n, frame int) int {
	pass := frame
	switch {
	case c.method == split:
		pass = n * frame
	case c.method == ring:
		pass = n * Buffered * frame
	case c.method == chain && b.Ordered && b.Verb == call.AllReduce:
		pass = joinWindow
	case c.method == chain && b.Ordered, c.method == halving:
		pass = storeWindow
	}
	if c.twoLevel {
		return min(pass, storeWindow)
	}
	return pass
}

// blockWindow returns the most bytes, over all blocks, that a method can handle
// as one run, or 0 if it always sends blocks one by one.
func (b *builder) blockWindow(c choice) int {
	switch {
	case c.method == direct || c.method == pairwise || c.method == ring:
		return 0
	case b.transposes(c.method) || b.Verb.Reduces() && c.twoLevel:
		return packWindow
	case b.Verb == call.AllGather && !b.needsPacking(c.twoLevel):
		return joinWindow
	}
	return storeWindow
}
