package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/lbcomm/lbcomm/engine/internal/fault"
)

// Sentinels for errors.Is. A timeout is context.DeadlineExceeded, and a
// cancelled call context.Canceled.
var (
	// ErrInvalid means a bad argument or setting.
	ErrInvalid = errors.New("invalid argument")
	// ErrMismatch means that ranks disagree on a call or a setting.
	ErrMismatch = errors.New("ranks disagree")
	// ErrPeerLost means that a rank has died, or has closed while it was needed.
	ErrPeerLost = errors.New("peer lost")
	// ErrAborted means that a rank gave up the communicator.
	ErrAborted = errors.New("aborted")
	// ErrClosed means that the communicator is closed on this rank.
	ErrClosed = errors.New("communicator closed")
)

var sentinels = [fault.NumKinds]error{
	fault.Invalid: ErrInvalid, fault.Mismatch: ErrMismatch, fault.PeerLost: ErrPeerLost, fault.Aborted: ErrAborted,
	fault.Closed: ErrClosed, fault.TimedOut: context.DeadlineExceeded, fault.Canceled: context.Canceled,
}

// OpError is the type of every error in this module's communication calls. Once
// a communicator has failed, later calls return the error of the first failure.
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

// A diagnosed error has a fault's text, and matches its sentinel and cause.
type diagnosedError struct{ *fault.Fault }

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

func sentinelOf(kind fault.Kind) error {
	if kind >= fault.NumKinds {
		return ErrAborted
	}
	return sentinels[kind]
}

func explain(comm string, f *fault.Fault) error {
	return &OpError{Op: f.Op, Ranks: slices.Clone(f.Ranks), Err: diagnosedError{f}, Comm: comm, Seq: f.Seq}
}

// kindOf returns the kind of the sentinel that err matches, or else Aborted.
func kindOf(err error) fault.Kind {
	return fault.Kind(max(slices.IndexFunc(sentinels[:], func(sentinel error) bool { return errors.Is(err, sentinel) }), 0))
}

// localError is an error that concerns no other rank.
func localError(kind fault.Kind, op string, cause error) error {
	return explain("", fault.New(kind, nil, "%v", cause).Because(cause).In(op, 0))
}
