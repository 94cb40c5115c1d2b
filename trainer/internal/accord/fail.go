package accord

import (
	"errors"
	"fmt"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/comm"
)

// Invalid is the error for a bad argument that no other rank knows of yet.
func Invalid(op, format string, args ...any) *engine.OpError {
	return &engine.OpError{Op: op, Err: fmt.Errorf("%w: %s", engine.ErrInvalid, fmt.Sprintf(format, args...))}
}

// Fail fails c on all its ranks, unless it has failed already, and returns its
// error. Unlike Abort, it hands on cause's sentinel and the ranks that it blames.
func Fail(c *engine.Comm, op string, cause error) error {
	if errors.Is(cause, engine.ErrClosed) { // which is true of this rank alone
		c.Abort(cause)
		return c.Err()
	}
	if own, ok := cause.(*engine.OpError); ok && own.Op == op && own.Ranks == nil { //nolint:errorlint // a wrapper's text must stay
		cause = own.Err // or op would be named twice
	}
	return (*comm.Comm)(c).Fail(op, cause)
}
