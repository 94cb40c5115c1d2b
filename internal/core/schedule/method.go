package schedule

import (
	"slices"

	"github.com/lbcomm/lbcomm/internal/call"
)

// method is a family of algorithms; docs/algorithms.md has each verb's form of it.
type method uint8

const (
	direct method = iota
	split
	nomial
	binary
	chain
	doubling
	halving
	ring
	bruck
	pairwise
	gatherFold
)

var methodNames = [...]string{
	"direct", "split", "tree", "binary", "chain", "doubling", "halving", "ring", "bruck", "pairwise", "gather-fold",
}

var twoLevelNames = func() (names [len(methodNames)]string) {
	for m, name := range methodNames {
		names[m] = "nodes-" + name
	}
	return names
}()

// methodSet is the methods that serve a verb: over all ranks, hierarchically within and across
// nodes, and for an Ordered reduction. The first wins a tie in cost.
type methodSet struct{ flat, twoLevel, ordered []method }

var (
	trees          = []method{direct, nomial, binary, chain}
	allReduces     = []method{direct, doubling, ring, halving, split, nomial}
	foldsInOrder   = []method{direct, split, gatherFold, chain}
	allGathers     = methodSet{flat: []method{direct, bruck, ring}, twoLevel: []method{bruck, ring}}
	scans          = methodSet{flat: []method{doubling, chain}, ordered: []method{chain, gatherFold}}
	reduceScatters = []method{direct, halving, ring}
)

var methodSets = [call.Send]methodSet{
	call.Barrier:        {flat: []method{direct, doubling}, twoLevel: []method{direct, doubling}},
	call.Broadcast:      {flat: trees, twoLevel: trees},
	call.Reduce:         {[]method{direct, split, nomial, binary, chain}, trees, foldsInOrder},
	call.AllReduce:      {allReduces, allReduces, foldsInOrder},
	call.Scan:           scans,
	call.ExScan:         scans,
	call.ReduceScatter:  {reduceScatters, []method{halving, ring}, []method{direct, bruck, gatherFold, chain}},
	call.ReduceScatterV: {reduceScatters, []method{halving, ring}, []method{direct, gatherFold, chain}},
	call.AllGather:      allGathers,
	call.AllGatherV:     allGathers,
	call.Gather:         {flat: []method{direct, nomial}},
	call.Scatter:        {flat: []method{direct, nomial}},
	call.GatherV:        {flat: []method{direct}},
	call.ScatterV:       {flat: []method{direct}},
	call.AllToAll:       {flat: []method{pairwise, bruck}},
	call.AllToAllV:      {flat: []method{pairwise}},
}

// Algorithms returns the values of Request.Algorithm and Plan.Algorithm. Those
// that begin with "nodes-" work within the nodes, and as named across them.
func Algorithms() []string {
	names := slices.Clone(methodNames[:])
	for m, name := range twoLevelNames {
		if slices.ContainsFunc(methodSets[:], func(r methodSet) bool { return slices.Contains(r.twoLevel, method(m)) }) {
			names = append(names, name)
		}
	}
	return names
}

// choice is an algorithm with its sizes, which are in elements.
type choice struct {
	method   method
	twoLevel bool
	lanes    int  // how many ranks of each node take an AllReduce across the nodes
	joined   bool // there is one pass, and a frame may hold several blocks
	frame    int
	stride   int
	passes   int
}

func (c choice) name() string {
	if c.twoLevel {
		return twoLevelNames[c.method]
	}
	return methodNames[c.method]
}
