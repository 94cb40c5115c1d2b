package rendezvous

import (
	"context"
	"errors"
	"fmt"

	"github.com/lbcomm/lbcomm/internal/fault"
	"github.com/lbcomm/lbcomm/internal/jobenv"
)

// Error is a failure to start. All the ranks that had registered get the same one.
type Error struct {
	Kind  fault.Kind
	Ranks []int // those at fault, ascending
	Err   error // wraps context.DeadlineExceeded if the Kind is TimedOut
}

func (e *Error) Error() string { return e.Err.Error() }
func (e *Error) Unwrap() error { return e.Err }

// failure is an Error on the wire.
type failure struct {
	Kind  fault.Kind
	Ranks []int
	Text  string
}

func failf(kind fault.Kind, ranks []int, format string, args ...any) *failure {
	return &failure{kind, ranks, fmt.Sprintf(format, args...)}
}

func lostBefore(exit jobenv.Exit) *failure {
	return failf(fault.PeerLost, []int{exit.Rank}, "%v before all ranks had joined", exit)
}

func (f *failure) asError() *Error {
	err := errors.New(f.Text)
	if f.Kind == fault.TimedOut {
		err = fmt.Errorf("%s: %w", f.Text, context.DeadlineExceeded)
	}
	return &Error{f.Kind, f.Ranks, err}
}
