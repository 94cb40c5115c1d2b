package call

import "fmt"

// Verb is a kind of call. Its values cross the wire.
type Verb uint8

// The verbs. Those up to ReduceScatterV have a schedule.
const (
	Barrier Verb = iota
	Broadcast
	Reduce
	AllReduce
	Scan
	ExScan
	ReduceScatter
	Gather
	AllGather
	Scatter
	AllToAll
	GatherV
	AllGatherV
	ScatterV
	AllToAllV
	ReduceScatterV
	Send
	Recv
	Probe
	NumVerbs
)

var verbNames = [NumVerbs]string{
	"barrier", "broadcast", "reduce", "allreduce", "scan", "exscan", "reducescatter", "gather", "allgather", "scatter", "alltoall",
	"gatherv", "allgatherv", "scatterv", "alltoallv", "reducescatterv", "send", "recv", "probe",
}

func (v Verb) String() string {
	if v >= NumVerbs {
		return fmt.Sprintf("Verb(%d)", uint8(v))
	}
	return verbNames[v]
}

// Collective reports whether all ranks of a communicator make the call.
func (v Verb) Collective() bool { return v < Send }

// Rooted reports whether the call names a root.
func (v Verb) Rooted() bool {
	const rooted = 1<<Broadcast | 1<<Reduce | 1<<Gather | 1<<Scatter | 1<<GatherV | 1<<ScatterV
	return rooted>>v&uint32(1) != 0
}

// Reduces reports whether the call names an operator.
func (v Verb) Reduces() bool {
	const reducing = 1<<Reduce | 1<<AllReduce | 1<<Scan | 1<<ExScan | 1<<ReduceScatter | 1<<ReduceScatterV
	return reducing>>v&uint32(1) != 0
}

// Scans reports whether the call gives each rank the reduction of a prefix of the ranks.
func (v Verb) Scans() bool { return v == Scan || v == ExScan }

// Varying reports whether the call is a V form, with a length for each rank.
func (v Verb) Varying() bool { return GatherV <= v && v <= ReduceScatterV }
