package fault

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// The sentinels, which package engine documents.
var (
	ErrInvalid  = errors.New("invalid argument")
	ErrMismatch = errors.New("ranks disagree")
	ErrPeerLost = errors.New("peer lost")
	ErrAborted  = errors.New("aborted")
	ErrClosed   = errors.New("communicator closed")
)

var sentinels = [numKinds]error{
	Invalid: ErrInvalid, Mismatch: ErrMismatch, PeerLost: ErrPeerLost, Aborted: ErrAborted,
	Closed: ErrClosed, TimedOut: context.DeadlineExceeded, Canceled: context.Canceled,
}

// OpError is engine.OpError.
type OpError struct {
	Op    string // "allreduce", "init", …; empty in Comm.Err if no call was at fault
	Ranks []int  // the world ranks at fault, ascending
	Err   error  // matches a sentinel, and on the rank where it arose, the cause
	Comm  string // the communicator's name
	Seq   uint64 // the number of the collective on its communicator, from 1; or 0
}

func (e *OpError) Error() string {
	var where []string
	if e.Op != "" {
		where = append(where, e.Op)
	}
	if e.Seq > 0 {
		where = append(where, fmt.Sprintf("#%d", e.Seq))
	}
	if e.Comm != "" {
		where = append(where, fmt.Sprintf("on %q", e.Comm))
	}
	if where == nil {
		return fmt.Sprint(e.Err)
	}
	return fmt.Sprintf("%s: %v", strings.Join(where, " "), e.Err)
}

func (e *OpError) Unwrap() error { return e.Err }

// A diagnosedError has a fault's text, and matches its sentinel and cause.
type diagnosedError struct{ *Fault }

func (e diagnosedError) Error() string { return e.Text }

// Is matches the errors of other calls that the same failure ended.
func (e diagnosedError) Is(target error) bool {
	call, ok := target.(*OpError)
	if !ok || call == nil {
		return false
	}
	other, ok := call.Err.(diagnosedError)
	return ok && other.Kind == e.Kind && other.Text == e.Text && errors.Is(e.Cause, other.Cause)
}

func (e diagnosedError) Unwrap() []error {
	matches := []error{sentinelOf(e.Kind)}
	if e.First != nil {
		matches = append(matches, sentinelOf(e.First.Kind))
	}
	if e.Cause != nil {
		matches = append(matches, e.Cause)
	}
	return matches
}

func sentinelOf(kind Kind) error {
	if kind >= numKinds {
		return ErrAborted
	}
	return sentinels[kind]
}

// On returns f as the error of a call on the named communicator.
func (f *Fault) On(comm string) error {
	return &OpError{Op: f.Op, Ranks: slices.Clone(f.Ranks), Err: diagnosedError{f}, Comm: comm, Seq: f.Seq}
}

// KindOf returns the kind of the sentinel that err matches, or else Aborted.
func KindOf(err error) Kind {
	return Kind(max(slices.IndexFunc(sentinels[:], func(sentinel error) bool { return errors.Is(err, sentinel) }), 0))
}

// Local returns an error that concerns no other rank.
func Local(kind Kind, op string, cause error) error {
	return New(kind, nil, "%v", cause).Because(cause).In(op, 0).On("")
}

// ErrNilContext is the cause of refusing a call without a context.
var ErrNilContext = errors.New("the context is nil")

// OfArgument returns the fault of a world rank that has passed a bad argument.
func OfArgument(rank int, cause error) *Fault {
	return New(Invalid, []int{rank}, "on rank %d %v", rank, cause).Because(cause)
}

// OfError returns the fault for an error that arose on a world rank. That rank is
// blamed, unless the error blames others. A nil error gives nil.
func OfError(rank int, err error) *Fault {
	if err == nil {
		return nil
	}
	if known, ok := errors.AsType[*OpError](err); ok && len(known.Ranks) > 0 {
		return New(KindOf(err), known.Ranks, "%v", known.Err).Because(known.Err)
	}
	return New(KindOf(err), []int{rank}, "on rank %d: %v", rank, err).Because(err)
}

// OfAbort returns the fault of a world rank's aborting. cause may be nil.
func OfAbort(rank int, cause error) *Fault {
	if cause == nil {
		return New(Aborted, []int{rank}, "rank %d aborted", rank)
	}
	blamed := []int{rank}
	if first, ok := errors.AsType[*OpError](cause); ok && len(first.Ranks) > 0 {
		blamed = first.Ranks
	}
	return New(Aborted, blamed, "rank %d aborted: %v", rank, cause).Because(cause)
}
