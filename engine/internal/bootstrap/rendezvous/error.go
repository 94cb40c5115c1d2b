package rendezvous

import (
	"context"
	"errors"
	"fmt"
)

// Kind says why a job could not start.
type Kind uint8

// The kinds of failure.
const (
	Invalid  Kind = iota + 1 // a setting cannot work, or two processes claim one rank
	Mismatch                 // ranks disagree on a setting or the protocol
	PeerLost                 // a rank went away after it had registered
	Timeout                  // a deadline passed with ranks missing
	Aborted                  // a rank's context was cancelled
)

// Error is a failure to start. All the ranks that had registered get the same one.
type Error struct {
	Kind  Kind
	Ranks []int // those at fault, ascending
	Err   error // wraps context.DeadlineExceeded in a Timeout
}

func (e *Error) Error() string { return e.Err.Error() }
func (e *Error) Unwrap() error { return e.Err }

// failure is an Error on the wire.
type failure struct {
	Kind  Kind
	Ranks []int
	Text  string
}

func failf(kind Kind, ranks []int, format string, args ...any) *failure {
	return &failure{kind, ranks, fmt.Sprintf(format, args...)}
}

func (f *failure) asError() *Error {
	err := errors.New(f.Text)
	if f.Kind == Timeout {
		err = fmt.Errorf("%s: %w", f.Text, context.DeadlineExceeded)
	}
	return &Error{f.Kind, f.Ranks, err}
}
