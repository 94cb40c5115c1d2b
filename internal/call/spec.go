// Package call says what a communication call is: its description in bytes, the
// signature that ranks must share, what makes it valid, and who sends which block.
// It does no I/O.
package call

import (
	"cmp"
	"context"
	"math"

	"github.com/lbcomm/lbcomm/internal/elem"
)

const (
	// AnySource is the peer of a receive that takes any. It lies far from the
	// ranks, since -1 is what "no such rank" and an off-by-one come to.
	AnySource = math.MinInt32
	// AnyTag is the tag of a receive that takes any.
	AnyTag = -1
	// MaxTag is the largest tag.
	MaxTag = math.MaxInt32
)

// Blocks is engine.Blocks.
type Blocks struct{ Counts, Offsets []int }

// Status is engine.Status.
type Status struct{ Source, Tag, Count int }

// Shape is a matrix's dimensions. The zero value means a plain slice.
type Shape struct {
	Matrix     bool
	Rows, Cols int
}

// Spec describes one call. Ranks must agree on Verb, Name, Detail, Type, Op,
// Root, Shape and Device, and on the lengths that the verb ties together.
type Spec struct {
	Verb Verb
	Type elem.Type
	Op   elem.Op
	// Device marks a call on device memory, which must be exclusive.
	Device bool
	// Composite marks an exclusive call whose body alone knows its buffers and lengths.
	Composite bool
	// Uncounted keeps set-up traffic out of the counters.
	Uncounted bool
	// Sparse lets AllToAllV skip empty blocks, and so the check that both ends
	// think them empty. It is for counts computed from facts in the signature.
	Sparse bool
	// Unchecked spares a Sparse call the barrier in which all ranks compare signatures. It is
	// for the steps of an exclusive call, whose other frames do that.
	Unchecked bool

	// Name replaces the verb in errors and counters: "split", "redistribute".
	Name string
	// Detail is whatever else ranks must agree on, as an error should print it.
	Detail string
	Shape  Shape

	// Root is the root, or the peer of Send, Recv and Probe.
	Root int
	// Tag is a message's tag. Library selects a second space of tags, which
	// users' receives never match.
	Tag     int
	Library bool
	// Encoded marks a message that holds one Go value, whose type Detail names. Its receive
	// has no Dst, and takes any length.
	Encoded bool

	// Dst and Src are engine's dst and src. Broadcast and Recv use Dst, Send Src.
	Dst, Src []byte
	// DstLen and SrcLen stand in for them, in elements, when Device is set.
	DstLen, SrcLen int
	// Send and Recv are the blocks of the V forms; ReduceScatterV uses Send.Counts.
	Send, Recv Blocks
}

// Body is the work of an exclusive call. It has the communicator to itself, and
// makes its collectives on nested, one at a time; they count no bytes.
type Body func(ctx context.Context, nested Runner) error

// Runner makes blocking calls.
type Runner interface {
	// Run validates, makes and counts a call. Status is for Recv and Probe.
	Run(ctx context.Context, s Spec) (Status, error)
}

// Operation returns the call's name in errors and counters.
func (s *Spec) Operation() string { return cmp.Or(s.Name, s.Verb.String()) }
