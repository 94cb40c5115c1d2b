package schedule

import (
	"math"

	"github.com/lbcomm/lbcomm/internal/call"
)

// transport is what sizing and the cost model know about shared memory or the network. Times are in
// picoseconds, as integers: floating point rounds differently on different
// processors, and all ranks must make the same choice.
type transport struct {
	round   int64 // for a frame to reach a rank that waits for it
	frame   int64 // to send or to receive one
	move    int64 // to send or to receive a byte
	combine int64 // to reduce a byte, beyond receiving it

	chunk       int  // bytes in a frame
	directRanks int  // the most ranks for which a direct algorithm is allowed
	radix       int  // of trees
	fanout      bool // sending to several peers costs as much as to one
}

var (
	sharedMemory = transport{round: 1e6, frame: 300e3, move: 100, chunk: 128 << 10, directRanks: 16, radix: 16, fanout: true}
	network      = transport{round: 6e6, frame: 4e6, move: 300, combine: 100, chunk: MaxFrame, directRanks: 8, radix: 2}
)

func transportOf(g group) *transport {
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

// From pairSplitBytes of input, two ranks of a node split an AllReduce into a reduce-scatter and an
// allgather. With staging that is as fast as exchanging it whole, and in place only it can be zero-copy.
const pairSplitBytes = 128 << 10

// choose returns the algorithm that the request names, or else the cheapest.
func (b *builder) choose() choice {
	d, all := b.measure(), &methodSets[b.Verb]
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
	if b.savesWork(d) {
		methods = []method{nomial}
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

// savesWork reports whether an AllReduce should go through one root. On an oversubscribed node a call
// costs the work of all ranks together, of which that has the least, until the root's part outgrows
// its core's. The root folds in rank order, as direct and split do, so the bits are the same.
func (b *builder) savesWork(d data) bool {
	const fewestBytes, mostBytes = 3 << 10, 96 << 10
	bytes := d.total * b.ElemSize
	return b.Oversubscribed && b.Verb == call.AllReduce && b.t.nodes() == 1 && 2 < b.t.size && b.t.size <= sharedMemory.radix &&
		fewestBytes <= bytes && bytes <= mostBytes && !b.Ordered
}

// advisable rules out methods for costs that the model does not see.
func (b *builder) advisable(m method) bool {
	if b.Verb.Scans() {
		return true
	}
	if b.t.nodes() > 1 {
		return m != split || b.Ordered // a ring moves as few bytes over two connections
	}
	// Where ranks outnumber cores, each round waits for the scheduler.
	return b.t.size > sharedMemory.directRanks || m == direct || m == split || m == pairwise
}

// participants returns how many ranks run the method of c, and the transport between them.
func (b *builder) participants(c choice) (int, *transport) {
	if c.twoLevel && (c.method != ring || b.Verb == call.AllReduce) {
		return b.t.nodes(), &network
	}
	return b.t.size, transportOf(b.t.everyone())
}
