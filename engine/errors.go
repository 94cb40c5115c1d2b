package engine

import "github.com/lbcomm/lbcomm/internal/fault"

// Sentinels for errors.Is. A timeout is context.DeadlineExceeded, and a
// cancelled call context.Canceled.
var (
	// ErrInvalid means a bad argument or setting.
	ErrInvalid = fault.ErrInvalid
	// ErrMismatch means that ranks disagree on a call or a setting.
	ErrMismatch = fault.ErrMismatch
	// ErrPeerLost means that a rank has died, or has closed while it was needed.
	ErrPeerLost = fault.ErrPeerLost
	// ErrAborted means that a rank gave up the communicator.
	ErrAborted = fault.ErrAborted
	// ErrClosed means that the communicator is closed on this rank.
	ErrClosed = fault.ErrClosed
)

// OpError is the type of every error in this module's communication calls. Once
// a communicator has failed, later calls return the error of the first failure.
// It has these fields:
//
//	Op    string // "allreduce", "init", …; empty in Comm.Err if no call was at fault
//	Ranks []int  // the world ranks at fault, ascending
//	Err   error  // matches a sentinel, and on the rank where it arose, the cause
//	Comm  string // the communicator's name
//	Seq   uint64 // the number of the collective on its communicator, from 1; or 0
type OpError = fault.OpError
