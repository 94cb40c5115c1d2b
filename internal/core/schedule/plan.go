// Package schedule turns a collective into the steps that one rank takes. It
// does no I/O, and every choice depends only on facts that all ranks share.
package schedule

import (
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/kernel/reduce"
)

const (
	// MaxFrame is the most bytes that one step sends or receives. Linux passes TCP data
	// to the device in segments just short of 64 KiB, and such a frame with its header fills five.
	MaxFrame = 316 << 10
	// Buffered is how many frames a rank can always send to a peer beyond those
	// that the peer has consumed. No plan needs more to be free of deadlock.
	Buffered = 2
)

// Request is a validated collective as one rank sees it.
type Request struct {
	Verb call.Verb
	Root int
	// Count is the elements in the buffer (Broadcast, Reduce, AllReduce, the scans) or in
	// one block. In GatherV and ScatterV it is this rank's own block.
	Count int
	// ElemSize and PartialSize are the bytes in an element and in its running
	// reduction, which is wider for 16-bit floats and integer averages.
	ElemSize, PartialSize int
	// Ordered asks for a reduction that folds ranks 0…n−1 from the left.
	Ordered bool
	// Oversubscribed says that there are at least three ranks for each hardware thread.
	Oversubscribed bool
	// Sparse lets AllToAllV skip empty blocks, and Unchecked then its barrier.
	Sparse, Unchecked bool
	// Send and Recv place the blocks of a V form in Src and Dst. Offsets are
	// never nil where Counts are not.
	Send, Recv call.Blocks
	// Algorithm is one of Algorithms, to use in place of the model's choice. It
	// is ignored where it does not apply or would break Ordered.
	Algorithm string
}

// Space is where a step's operand lives.
type Space uint8

// The spaces. Src and Dst may be one buffer, so a plan reads an element of Src
// before it writes the element of Dst that can alias it.
const (
	Src     Space = iota // the caller's input; never written
	Dst                  // the caller's output, and Broadcast's buffer
	Scratch              // the engine's memory; no pass reads what another wrote
	Wire                 // the next frame from Step.Peer
)

// Ref is an operand. In Src and Dst it moves on by Plan.Stride with each pass.
type Ref struct {
	Space Space
	// Partial marks elements of PartialSize that hold a running reduction,
	// rather than inputs or finished results. Never set in Src or Dst.
	Partial bool
	Offset  int // in bytes, aligned for the operand's elements
}

// Action is what a step does.
type Action uint8

// The actions. At most one operand of a step is Wire.
const (
	// Send sends A to each of Plan.Peers[Peer:Peer+Fanout].
	Send Action = iota
	// Copy sets Out to A, which has the same form. From Wire it is a receive.
	Copy
	// Combine sets Out to A op B, finishing the reduction unless Out is partial.
	// Out may be exactly A or B where the two have the same form.
	Combine
)

// Step moves one frame, or does that much local work. In pass p it covers
// min(Count, Left − p·Stride) elements. Where that is not positive, it is
// skipped, except in pass 0: there an empty frame still carries the signature.
type Step struct {
	Action    Action
	Out, A, B Ref
	Peer      int // the rank behind a Wire operand; for Send, an index into Plan.Peers
	Fanout    int
	// Count and Left are equal in a Send and the step that receives it. In
	// GatherV, ScatterV and AllToAllV, where only the two ends know a block's
	// length, Left is that length and the receiver checks it.
	Count, Left int
}

// Form says which operands of a Combine are partial.
func (step *Step) Form() (form reduce.Form) {
	if step.A.Partial {
		form |= reduce.PartialA
	}
	if step.B.Partial {
		form |= reduce.PartialB
	}
	if step.Out.Partial {
		form |= reduce.PartialOut
	}
	return form
}

// Plan is one rank's part in a collective: Steps, strictly in order, Passes
// times over. Repeating a short list over successive slices of the buffers is
// what pipelines a large message and keeps memory independent of its size.
type Plan struct {
	Algorithm string
	Steps     []Step
	Peers     []int
	Passes    int
	Stride    int // in elements
	Scratch   int // bytes needed
	Folded    int // how many ranks' inputs are in this rank's result, by which Avg divides
	// Swaps means that in place, the rank overwrites what it sent without knowing
	// that it has been consumed. Otherwise a frame from Src or Dst can be sent
	// zero-copy, since it stays unchanged until its receiver has read it.
	Swaps bool
	// Mutual means that every rank sends to every other, and forwards nothing.
	Mutual bool
}
