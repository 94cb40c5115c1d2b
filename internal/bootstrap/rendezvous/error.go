package rendezvous

import (
	"context"
	"errors"
	"fmt"

	"github.com/lbcomm/lbcomm/internal/fault"
)

// Error is a failure to meet. All the ranks that had registered get the same one.
type Error struct {
	Kind  fault.Kind
	Ranks []int // those at fault, ascending
	Err   error // wraps context.DeadlineExceeded if the Kind is TimedOut
	Again bool  // the job is healing, and the others will meet again
}

func (e *Error) Error() string { return e.Err.Error() }
func (e *Error) Unwrap() error { return e.Err }

// Blame returns the Ranks of an Error that a rank has brought on itself.
func Blame(rank int) []int {
	if rank == Unranked {
		return nil
	}
	return []int{rank}
}

// failure is an Error on the wire.
type failure struct {
	Kind  fault.Kind
	Ranks []int
	Text  string
	Again bool
}

func failf(kind fault.Kind, ranks []int, format string, args ...any) *failure {
	return &failure{Kind: kind, Ranks: ranks, Text: fmt.Sprintf(format, args...)}
}

// abandoned is the Error of a rank whose own context was cancelled.
func abandoned(ctx context.Context, blamed []int) *Error {
	return &Error{Kind: fault.Aborted, Ranks: blamed, Err: fmt.Errorf("start-up was abandoned: %w", ctx.Err())}
}

func (f *failure) asError() *Error {
	err := errors.New(f.Text)
	if f.Kind == fault.TimedOut {
		err = fmt.Errorf("%s: %w", f.Text, context.DeadlineExceeded)
	}
	return &Error{f.Kind, f.Ranks, err, f.Again}
}
