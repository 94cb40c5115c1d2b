package schedule

import (
	"math/bits"
	"slices"
)

// Topology is a communicator's node layout as one rank sees it. It also holds
// Build's work space, so only one goroutine may use it at a time.
type Topology struct {
	rank, size int
	// order lists the ranks node by node, and the nodes by their lowest rank.
	// Node i is order[starts[i]:starts[i+1]], and place is the inverse of order.
	order, starts, place []int32
	node                 int  // this rank's
	smallest, largest    int  // ranks on a node
	interleaved          bool // order is not 0…n−1

	work builder
}

// NewTopology returns rank's view of a communicator in which ranks r and s
// share memory if nodes[r] == nodes[s].
func NewTopology(rank int, nodes []int) *Topology {
	n := len(nodes)
	t := &Topology{rank: rank, size: n, smallest: n, order: make([]int32, n), place: make([]int32, n)}
	number := make(map[int]int)
	var sizes []int32
	for r, id := range nodes {
		i, seen := number[id]
		if !seen {
			i = len(sizes)
			number[id] = i
			sizes = append(sizes, 0)
		}
		t.place[r] = sizes[i]
		sizes[i]++
	}
	t.starts = make([]int32, len(sizes)+1)
	for i, size := range sizes {
		t.starts[i+1] = t.starts[i] + size
		t.smallest, t.largest = min(t.smallest, int(size)), max(t.largest, int(size))
	}
	for r, id := range nodes {
		t.place[r] += t.starts[number[id]]
		t.order[t.place[r]] = int32(r)
		t.interleaved = t.interleaved || int(t.place[r]) != r
	}
	t.node = number[nodes[rank]]
	return t
}

func (t *Topology) nodes() int { return len(t.starts) - 1 }

func (t *Topology) nodeSize(node int) int { return int(t.starts[node+1] - t.starts[node]) }

// layered reports whether the ranks talk both within nodes and across them.
func (t *Topology) layered() bool { return t.nodes() > 1 && t.largest > 1 }

// locate returns a rank's node, and its index among the ranks of that node.
func (t *Topology) locate(rank int) (node, index int) {
	node, first := slices.BinarySearch(t.starts, t.place[rank])
	if !first {
		node--
	}
	return node, int(t.place[rank] - t.starts[node])
}

// group is the ranks that run one phase of an algorithm, as members 0…n−1.
type group struct {
	n, me  int
	shared bool // all members are on one node

	ranks []int32 // nil where member i is rank i
	// starts is set where member i represents node i. It is then the rank with
	// index lane within that node, modulo the node's size.
	starts []int32
	lane   int
	// pairs is how many of the first members also represent the next one up,
	// which is left out of the numbering.
	pairs int
}

// everyone is all ranks, in rank order.
func (t *Topology) everyone() group {
	return group{n: t.size, me: t.rank, shared: t.nodes() == 1}
}

// byNode is all ranks, node after node.
func (t *Topology) byNode() group {
	return group{n: t.size, me: int(t.place[t.rank]), shared: t.nodes() == 1, ranks: t.order}
}

// local is the ranks of this node.
func (t *Topology) local() group {
	first := t.starts[t.node]
	return group{n: t.nodeSize(t.node), me: int(t.place[t.rank] - first), shared: true, ranks: t.order[first:]}
}

// across is a lane: the rank with that index on each node.
func (t *Topology) across(lane int) group {
	return group{n: t.nodes(), me: t.node, ranks: t.order, starts: t.starts, lane: lane}
}

// core is the largest power of two of g's members. To get there the first few members form
// pairs. The second of a pair is not in the core, and gets the first's number as me.
func (g group) core() group {
	size := 1 << (bits.Len(uint(g.n)) - 1)
	g.n, g.pairs = size, g.n-size
	g.me -= min((g.me+1)/2, g.pairs)
	return g
}

// unpaired returns the number that member i of a core has in the whole group.
func (g group) unpaired(i int) int { return i + min(i, g.pairs) }

func (g group) rank(i int) int {
	i = g.unpaired(i)
	if g.starts != nil {
		i = int(g.starts[i]) + g.lane%int(g.starts[i+1]-g.starts[i])
	}
	if g.ranks == nil {
		return i
	}
	return int(g.ranks[i])
}

// partial reports whether member i represents several ranks, so that what it
// brings to a reduction is already partial.
func (g group) partial(i int) bool {
	j := g.unpaired(i)
	return i < g.pairs || g.starts != nil && g.starts[j+1]-g.starts[j] > 1
}

// shift returns the member d places after this one, for −n ≤ d ≤ n.
func (g group) shift(d int) int { return (g.me + d + g.n) % g.n }

// log2 rounds up.
func log2(n int) int { return bits.Len(uint(n - 1)) }

func ceilDiv(a, b int) int { return (a + b - 1) / b }
