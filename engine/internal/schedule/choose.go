package schedule

import (
	"math"

	"github.com/lbcomm/lbcomm/internal/call"
)

// link is what the model knows about a transport. Times are in picoseconds, as
// integers: floating point rounds differently on different processors, and all
// ranks must make the same choice.
type link struct {
	round   int64 // for a frame to reach a rank that waits for it
	frame   int64 // to send or to receive one
	move    int64 // to send or to receive a byte
	combine int64 // to reduce a byte, beyond receiving it

	chunk       int  // bytes in a frame
	directRanks int  // the most ranks that all talk to each other
	radix       int  // of trees
	fanout      bool // sending to several peers costs as much as to one
}

var (
	sharedMemory = link{round: 1e6, frame: 300e3, move: 100, chunk: 128 << 10, directRanks: 16, radix: 16, fanout: true}
	network      = link{round: 6e6, frame: 4e6, move: 300, combine: 100, chunk: MaxFrame, directRanks: 8, radix: 2}
)

// Sizes in bytes, of partials where there are any.
const (
	laneBytes   = 32 << 10  // the least that is worth a lane of its own
	storeWindow = 512 << 10 // a pass that a rank may hold whole in Scratch
	packWindow  = MaxFrame  // likewise, where it may hold several copies
	joinWindow  = 8 << 20   // a pass that stays in the caller's buffers
	chainChunk  = 32 << 10  // a frame of the ordered chain, which drains in each pass
	// From here two ranks split an AllReduce. Staged, that is level with swapping
	// it whole, and in place only this way can they lend their buffers.
	pairSplitBytes = 128 << 10
)

// peersAhead is how many peers a rank serves at once when it has to serve all.
const peersAhead = 8

func linkOf(g group) *link {
	if g.shared {
		return &sharedMemory
	}
	return &network
}

// data is the size of a request, in elements.
type data struct {
	longest int // of the blocks, or of the vector
	total   int
}

func (b *builder) measure() data {
	d := data{b.Count, b.Count}
	switch b.Verb {
	case call.Barrier:
		return data{}
	case call.ReduceScatter, call.Gather, call.AllGather, call.Scatter, call.AllToAll:
		d.total *= b.t.size
	case call.AllGatherV, call.ReduceScatterV, call.AllToAllV:
		d = data{}
	}
	for _, counts := range [][]int{b.Send.Counts, b.Recv.Counts} {
		for _, count := range counts {
			d = data{max(d.longest, count), d.total + count}
		}
	}
	return d
}

// choose returns the algorithm that the request names, or else the cheapest.
func (b *builder) choose() choice {
	d, all := b.measure(), &repertoires[b.Verb]
	flat, twoLevel := all.flat, all.twoLevel
	if b.Ordered {
		flat = all.ordered
	}
	if b.Ordered || !b.t.layered() {
		twoLevel = nil
	}
	if b.Algorithm != "" && b.t.size > 1 {
		for level, methods := range [][]method{flat, twoLevel} {
			for _, m := range methods {
				if c, ok := b.size(m, level == 1, d); ok && c.name() == b.Algorithm {
					return c
				}
			}
		}
	}

	methods := flat
	if twoLevel != nil {
		methods = twoLevel
	}
	if b.t.size == 2 && b.t.nodes() == 1 && b.Verb == call.AllReduce && d.total*b.ElemSize >= pairSplitBytes {
		methods = []method{split}
	}
	if b.t.size <= 2 && b.t.nodes() == 1 || len(methods) == 1 { // no other has fewer rounds or bytes
		c, _ := b.size(methods[0], false, d)
		return c
	}
	best, least := choice{}, int64(math.MaxInt64)
	for _, m := range methods {
		if !b.advisable(m) {
			continue
		}
		if c, ok := b.size(m, twoLevel != nil, d); ok {
			if cost := b.cost(c, d); cost < least {
				best, least = c, cost
			}
		}
	}
	return best
}

// advisable rules out methods for costs that the model does not see.
func (b *builder) advisable(m method) bool {
	if b.t.nodes() > 1 {
		return m != split || b.Ordered // a ring moves as few bytes over two connections
	}
	// Where ranks outnumber cores, each round waits for the scheduler.
	return b.t.size > sharedMemory.directRanks || m == direct || m == split || m == pairwise
}

// reach returns how many ranks run the method of c, and over what.
func (b *builder) reach(c choice) (int, *link) {
	if c.twoLevel && (c.method != ring || b.Verb == call.AllReduce) {
		return b.t.nodes(), &network
	}
	return b.t.size, linkOf(b.t.everyone())
}

// size works out a method's frames and passes, and reports whether it can serve.
func (b *builder) size(m method, twoLevel bool, d data) (c choice, ok bool) {
	c = choice{method: m, twoLevel: twoLevel, lanes: 1}
	n, l := b.reach(c)
	bytes, frame := d.total*b.PartialSize, l.chunk
	ok = m != direct && m != split || n <= l.directRanks
	switch {
	case m == chain && b.Ordered:
		frame = chainChunk
	case m == gatherFold || b.transposes(m):
		frame = MaxFrame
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

// load is one pass of an algorithm, as the model sees it.
type load struct {
	*link
	n           int64 // ranks
	log         int64 // ⌈log₂ n⌉
	bytes, wide int64 // of the vector or of all blocks, as inputs and as partials
	extra       int64 // frames beyond one a round, where blocks travel one by one
}

// time prices the rounds of a pass, and the work of its busiest rank.
func (l *link) time(rounds, frames, moved, combined int64) int64 {
	frames = max(frames, moved/int64(l.chunk))
	return rounds*l.round + frames*l.frame + moved*l.move + combined*l.combine
}

// sends returns how many sends it takes to reach so many peers.
func (l *link) sends(peers int64) int64 {
	if l.fanout {
		return 1
	}
	return peers
}

// cost estimates how long c takes. On two levels it leaves out what all methods
// spend within the nodes.
func (b *builder) cost(c choice, d data) int64 {
	n, link := b.reach(c)
	count := int64(ceilDiv(d.total, c.passes*c.lanes))
	l := load{link: link, n: int64(n), log: int64(log2(n)), bytes: count * int64(b.ElemSize), wide: count * int64(b.PartialSize)}
	if !c.joined && b.Verb != call.AllReduce && b.Verb != call.Reduce {
		l.extra = int64(b.t.size)
	}
	passes := int64(c.passes)
	if b.transposes(c.method) {
		return l.log * l.time(1, 2, l.bytes, l.bytes) // packing costs about as much as reducing
	}
	if c.method == gatherFold || c.method == chain && b.Ordered {
		return passes * l.inOrder(c.method, max(l.extra, count/int64(c.frame), 1), b.Verb != call.Reduce)
	}
	switch b.Verb {
	case call.Barrier, call.AllReduce:
		return passes * l.allReduce(c.method)
	case call.Broadcast, call.Reduce:
		return l.rooted(c.method, b.Verb == call.Reduce, passes)
	case call.ReduceScatter, call.ReduceScatterV:
		return passes * (l.reduceScatter(c.method) + l.funnel(c))
	case call.AllGather, call.AllGatherV:
		lead := int64(0)
		if c.method != direct { // the others send nothing until their own block is in place
			lead = l.bytes / int64(b.t.size) * sharedMemory.move
		}
		return passes * (lead + l.allGather(c.method) + l.funnel(c))
	case call.AllToAll:
		return passes * l.time(1, 2*(l.n-1), 2*l.others(l.bytes), 0)
	}
	if c.method == direct { // Gather and Scatter
		return passes * l.time(1, l.n-1, l.others(l.bytes), 0)
	}
	return passes * l.time(l.log, l.log+l.extra, l.others(l.bytes)*3/2, 0)
}

// others returns the part of bytes that belongs to the other ranks.
func (l load) others(bytes int64) int64 { return bytes - bytes/l.n }

// funnel is the time for a node's blocks to pass through one rank, which a ring avoids.
func (l load) funnel(c choice) int64 {
	if !c.twoLevel || c.method == ring {
		return 0
	}
	return sharedMemory.time(2, l.extra, 2*l.bytes, 0)
}

// pairing is the time to reduce a vector into a power of two of ranks, or to return it.
func (l load) pairing() (time, coreRounds int64) {
	if l.n == 1<<l.log {
		return 0, l.log
	}
	return l.time(1, 1+l.extra, l.bytes, l.bytes), l.log - 1
}

func (l load) reduceScatter(m method) int64 {
	raw, wide := l.others(l.bytes), l.others(l.wide)
	switch m {
	case direct, split:
		return l.time(1, 2*(l.n-1), 2*raw, raw)
	case ring: // the first hop is raw
		return l.time(l.n-1, 2*(l.n-1), 2*(wide-(l.wide-l.bytes)/l.n), raw)
	}
	pairing, rounds := l.pairing()
	return 2*pairing + l.time(rounds, 2*max(rounds, l.extra), 2*wide-(l.wide-l.bytes), raw)
}

func (l load) allGather(m method) int64 {
	bytes := l.others(l.bytes)
	switch m {
	case direct, split:
		sends := l.sends(l.n - 1)
		return l.time(1, sends+l.n-1, sends*(l.bytes/l.n)+bytes, 0)
	case ring:
		return l.time(l.n-1, 2*(l.n-1), 2*bytes, 0)
	}
	return l.time(l.log, 2*max(l.log, l.extra), 2*bytes, 0)
}

func (l load) allReduce(m method) int64 {
	switch m {
	case direct:
		frames := l.sends(l.n-1) + l.n - 1
		return l.time(1, frames, frames*l.bytes, (l.n-1)*l.bytes)
	case doubling:
		pairing, rounds := l.pairing()
		return 2*pairing + l.time(rounds, 2*rounds, 2*(l.bytes+(rounds-1)*l.wide), rounds*l.bytes)
	case nomial:
		return l.rooted(m, true, 1) + l.rooted(m, false, 1)
	}
	return l.reduceScatter(m) + l.allGather(m)
}

// rooted is the time of a Broadcast or Reduce: the first pass goes through all
// levels of the tree, and the others follow at the pace of its busiest rank.
func (l load) rooted(m method, reduces bool, passes int64) int64 {
	if m == split {
		return passes * (l.reduceScatter(m) + l.time(1, l.n-1, l.others(l.bytes), 0))
	}
	// A level has so many children to a parent, and the busiest rank so many in all.
	levels, children, busiest := int64(1), l.n-1, l.n-1
	switch m {
	case nomial:
		levels, children = int64(ceilDiv(int(l.log), log2(l.radix))), min(l.n, int64(l.radix))-1
		busiest = levels * children
	case binary:
		levels, children, busiest = int64(log2(int(l.n)+1)-1), 2, 2
	case chain:
		levels, children, busiest = l.n-1, 1, 1
	}
	bytes, combined := l.bytes, int64(0)
	if !reduces {
		children, busiest = l.sends(children), l.sends(busiest)
	} else if combined = l.bytes; m != direct {
		bytes = l.wide
	}
	return levels*l.time(1, children, children*bytes, children*combined) +
		(passes-1)*l.time(0, busiest, busiest*bytes, busiest*combined)
}

// inOrder is the time of a left fold over many ranks, whose result may go back to all.
func (l load) inOrder(m method, frames int64, returns bool) (time int64) {
	if returns {
		time = l.time(l.log, 2*l.log, 2*l.bytes, 0)
	}
	if m == gatherFold {
		return time + l.time(l.log, 2*l.log, 2*l.n*l.bytes, l.n*l.bytes)
	}
	return time + (l.n-2+frames)*l.time(1, 2, 2*l.wide/frames, l.bytes/frames)
}
