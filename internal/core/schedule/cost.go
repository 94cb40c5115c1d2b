package schedule

import "github.com/lbcomm/lbcomm/internal/call"

// load is one pass of an algorithm, as the model sees it.
type load struct {
	*transport
	n           int64 // ranks
	log         int64 // ⌈log₂ n⌉
	bytes, wide int64 // of the vector or of all blocks, as inputs and as partials
	extra       int64 // frames beyond one a round, where blocks travel one by one
}

// time estimates a pass from its rounds and from the work of its busiest rank.
func (l *transport) time(rounds, frames, moved, combined int64) int64 {
	frames = max(frames, moved/int64(l.chunk))
	return rounds*l.round + frames*l.frame + moved*l.move + combined*l.combine
}

// sends returns how many sends it takes to reach so many peers.
func (l *transport) sends(peers int64) int64 {
	if l.fanout {
		return 1
	}
	return peers
}

// cost estimates how long c takes. On two levels it leaves out what all methods
// spend within the nodes.
func (b *builder) cost(c choice, d data) int64 {
	n, transport := b.participants(c)
	count := int64(ceilDiv(d.total, c.passes*c.lanes))
	l := load{transport: transport, n: int64(n), log: int64(log2(n)), bytes: count * int64(b.ElemSize), wide: count * int64(b.PartialSize)}
	if !c.joined && b.Verb != call.AllReduce && b.Verb != call.Reduce {
		l.extra = int64(b.t.size)
	}
	passes := int64(c.passes)
	if b.Verb.Scans() {
		return l.scan(c.method, passes)
	}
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
		return passes * (l.reduceScatter(c.method) + l.throughLeader(c))
	case call.AllGather, call.AllGatherV:
		lead := int64(0)
		if c.method != direct { // the others send nothing until their own block is in place
			lead = l.bytes / int64(b.t.size) * sharedMemory.move
		}
		return passes * (lead + l.allGather(c.method) + l.throughLeader(c))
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

// throughLeader is the time for a node's blocks to pass through one rank, which a ring avoids.
func (l load) throughLeader(c choice) int64 {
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
	case ring: // the first hop carries inputs, not partials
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
	// children is the children of a parent on one level, and busiest the most that any rank has on all levels.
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
	} else {
		combined = l.bytes
	}
	if reduces && m != direct {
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

// scan is the time of a Scan or ExScan. Nothing returns to the first rank, so a chain fills only once.
func (l load) scan(m method, passes int64) int64 {
	hop := l.time(1, 2, 2*l.wide, l.bytes)
	switch m {
	case chain:
		return (l.n - 2 + passes) * hop
	case doubling:
		return passes * l.log * hop
	}
	return l.inOrder(m, 1, false)
}
