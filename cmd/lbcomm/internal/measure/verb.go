package measure

// verb is something that can be measured: its buffers, and what must end up in them.
type verb struct {
	name       string
	alias      string // as nccl-tests, OSU or MPI call it, if that differs by more than punctuation
	src, dst   extent
	origin     origin
	root       rootRole
	separate   bool     // it has no in-place form
	oneBuffer  bool     // its call takes dst alone
	pair       bool     // it runs between ranks 0 and 1
	calls      int      // if not 0, an iteration counts as this many calls or messages
	busPerRank int      // bus bandwidth is busPerRank·(n−1)/n times algorithm bandwidth; if 0, equal to it
	pattern    *pattern // nil for a single operation
}

// extent is the length of a buffer.
type extent uint8

const (
	whole    extent = iota // the size being measured
	oneBlock               // one rank's part of it
	empty
)

// origin is whose src arrives in dst.
type origin uint8

const (
	fromAll origin = iota // reduced
	fromRoot
	fromEach     // a block from each rank, in order
	fromPrevious // around the ring
	fromFirst    // rank 0
	fromPartner  // the other of ranks 0 and 1
)

// rootRole is what only the root has.
type rootRole uint8

const (
	noRoot rootRole = iota
	rootHasSrc
	rootHasDst
)

// window is the number of messages that the bandwidth test has in flight, as in osu_bw.
const window = 64

var verbs = []verb{
	{name: "allreduce", busPerRank: 2},
	{name: "reduce", root: rootHasDst},
	{name: "broadcast", alias: "bcast", origin: fromRoot, root: rootHasSrc, oneBuffer: true},
	{name: "reducescatter", alias: "reduce_scatter", dst: oneBlock, busPerRank: 1},
	{name: "reducescatterv", dst: oneBlock, busPerRank: 1},
	{name: "allgather", src: oneBlock, origin: fromEach, busPerRank: 1},
	{name: "allgatherv", src: oneBlock, origin: fromEach, busPerRank: 1},
	{name: "gather", src: oneBlock, origin: fromEach, root: rootHasDst, busPerRank: 1},
	{name: "gatherv", src: oneBlock, origin: fromEach, root: rootHasDst, busPerRank: 1},
	{name: "scatter", dst: oneBlock, origin: fromRoot, root: rootHasSrc, busPerRank: 1},
	{name: "scatterv", dst: oneBlock, origin: fromRoot, root: rootHasSrc, busPerRank: 1},
	{name: "alltoall", origin: fromEach, separate: true, busPerRank: 1},
	{name: "alltoallv", origin: fromEach, separate: true, busPerRank: 1},
	{name: "barrier", src: empty, dst: empty, origin: fromFirst, separate: true},
	{name: "sendrecv", origin: fromPrevious, separate: true},
	{name: "pingpong", alias: "latency", origin: fromFirst, pair: true, calls: 2},
	{name: "bandwidth", alias: "bw", origin: fromFirst, separate: true, pair: true, calls: window},
}

func (v verb) reduces() bool { return v.origin == fromAll }

// blocked reports whether the size is cut into one block for each rank.
func (v verb) blocked() bool { return v.dst == oneBlock || v.origin == fromEach }

// canRun reports whether v has the form.
func (v verb) canRun(inPlace bool) bool {
	if inPlace {
		return !v.separate
	}
	return !v.oneBuffer
}

func (v verb) busFactor(ranks int) float64 {
	if v.busPerRank == 0 {
		return 1
	}
	return float64(v.busPerRank*(ranks-1)) / float64(ranks)
}
