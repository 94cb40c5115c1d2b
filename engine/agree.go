package engine

import (
	"context"
	"errors"

	"github.com/lbcomm/lbcomm/internal/comm"
)

// This file has what a collective of the program's own needs, to follow the same rules
// of failure as this package's.

// Proposal is what one rank passes to [Comm.Agree].
type Proposal struct {
	// Args describes the arguments that ranks must share, one in each string, in
	// words that can follow "rank 2 passed": for example "a batch of 64".
	Args []string
	// Invalid, if not nil, says what is wrong with this rank's arguments.
	Invalid error
	// Group restricts the comparison of Args to ranks that pass the same Group.
	Group int
}

// Agree is a collective that checks the arguments of the operation named op, and gives
// all ranks the same answer. If any Proposal is Invalid, the error is ErrInvalid and
// blames those ranks. Otherwise, if Args differ, it is ErrMismatch and blames the
// minority, or all on a tie. Neither refusal fails the communicator.
//
// Ranks that agree exchange only a hash of their Args, and Stats does not count it.
func (c *Comm) Agree(ctx context.Context, op string, mine Proposal) error {
	return c.core().Agree(ctx, op, comm.Proposal(mine))
}

// Fail fails the communicator on all its ranks, unless it has failed already, and returns
// its first failure. Call it when this rank cannot go on with the operation named op, and
// others would wait for it. Unlike Abort, it keeps the kind of error: if cause is
// ErrInvalid, all ranks get ErrInvalid. A cause that is nil, has no sentinel or is ErrClosed
// gives them ErrAborted. The error blames this rank, or if cause is a call's error, the ranks
// that cause blames.
func (c *Comm) Fail(op string, cause error) error {
	if cause == nil || errors.Is(cause, ErrClosed) { // the other ranks have not closed
		c.Abort(cause)
		return c.Err()
	}
	if own, ok := cause.(*OpError); ok && own.Op == op && own.Ranks == nil { //nolint:errorlint // a wrapper's text must stay
		cause = own.Err // or op would be named twice
	}
	return c.core().Fail(op, cause)
}

// Context returns a context that ends when the communicator fails, or is closed on this
// rank. Err then says why. With [context.AfterFunc], it can stop work that would otherwise
// wait for a failed rank. For a nil Comm it never ends.
func (c *Comm) Context() context.Context { return c.core().Alive() }
