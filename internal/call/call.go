// Package call is the untyped form of a communication call. The packages above
// engine use it for what engine's public API does not say: a matrix's shape,
// set-up traffic that counts no bytes, and calls made of several others.
package call

import (
	"context"

	"github.com/lbcomm/lbcomm/async"
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/stats"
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
	// Device marks a call on device memory, which only Compose takes.
	Device bool
	// Uncounted keeps set-up traffic out of the counters.
	Uncounted bool
	// Sparse lets AllToAllV skip empty blocks, and so the check that both ends
	// think them empty. It is for counts computed from facts in the signature.
	Sparse bool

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

	// Dst and Src are engine's dst and src. Broadcast and Recv use Dst, Send Src.
	Dst, Src []byte
	// DstLen and SrcLen stand in for them, in elements, when Device is set.
	DstLen, SrcLen int
	// Send and Recv are the blocks of the V forms; ReduceScatterV uses Send.Counts.
	Send, Recv Blocks
}

// Body is the work of a composed call. It has the communicator to itself, and
// makes its collectives on inner, one at a time; they count no bytes.
type Body func(ctx context.Context, inner Runner) error

// Runner makes blocking calls.
type Runner interface {
	// Run validates, makes and counts a call. Status is for Recv and Probe.
	Run(ctx context.Context, s Spec) (Status, error)
}

// Port is the inside of an engine.Comm. Its errors are *engine.OpError.
type Port interface {
	Runner

	// Start is Run without waiting. status may be nil.
	Start(ctx context.Context, s Spec, status *Status) *async.Request

	// Compose takes one place in the communicator's order, and runs body on the
	// calling goroutine when its turn comes. The signature of s is part of every
	// frame that body sends. With Device set, s is validated and counted as its
	// verb; otherwise it only names the call, and body reports bytes with Count.
	// An error from body fails the communicator, as ErrAborted unless it wraps
	// another sentinel.
	Compose(ctx context.Context, s Spec, body Body) error

	// StartCompose is Compose with body on a goroutine of its own. If the
	// request fails before its turn, body never runs.
	StartCompose(ctx context.Context, s Spec, body Body) *async.Request

	// Reserve is the first half of Compose: it validates s and takes its place.
	// Unless it fails, compose must be called once, on any goroutine, and promptly
	// once ctx or Alive has ended.
	Reserve(ctx context.Context, s Spec) (compose func(Body) error, err error)

	// Alive ends when the communicator fails or closes. It is for bodies that wait
	// for something else than a call.
	Alive() context.Context

	// Aborted returns the communicator's error if a rank has aborted it. Unlike
	// Comm.Err, it does not count as the program's having seen a failure.
	Aborted() error

	// Fail fails the communicator as an error from the body of s would, unless it
	// has failed already, and returns its error.
	Fail(s Spec, cause error) error

	// Refuse returns ErrInvalid with cause for a call that the caller found bad.
	// If the verb is collective, the communicator fails on all its ranks.
	Refuse(s Spec, cause error) error

	// Count adds payload bytes, but no call, to the counters under s's name.
	Count(s Spec, sent, received int64)

	// Info returns the communicator's fixed facts.
	Info() *Info

	// Attachment returns the value stored under key, made by create on first use.
	// Its Close runs when the communicator closes, after its calls have ended. On a
	// nil or closed one it is never stored, so create must acquire nothing.
	// One that holds the Port keeps the garbage collector from closing the communicator.
	Attachment(key any, create func() Closer) Closer

	// SetRole says which of the barrier counters this communicator adds to.
	// Derived communicators do not inherit it.
	SetRole(r Role)

	// SetPairwise says that the communicator carries only messages between named
	// ranks. A lost rank then fails those that need it, and not the communicator.
	SetPairwise()

	// NewFamily moves the communicator into a new family, which communicators
	// derived from it afterwards join.
	NewFamily() Family
}

// Closer is state that ends with a communicator.
type Closer interface{ Close() error }

// Role is what a communicator is to a Manager.
type Role uint8

// The roles.
const (
	NoRole Role = iota
	WorldRole
	TrainerRole
	InterTrainerRole
)

// Family is a communicator and all that were derived from it, on this rank.
type Family interface {
	// Stats adds up the members, closed ones too.
	Stats() stats.Snapshot
	// ResetStats zeroes the members' counters.
	ResetStats()
	// Abort aborts every open member.
	Abort(cause error)
	// Fail fails every open member as Port.Fail does, so with cause's sentinel and blame.
	Fail(cause error)
	// Close closes every open member.
	Close() error
}

// Of returns the Port of an *engine.Comm. Package engine sets it, as this
// package cannot name that type. On a nil Comm every call is ErrInvalid.
var Of func(comm any) Port
