package kfac

import (
	"errors"
	"fmt"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/matrix"
)

const op = "kfac"

var (
	// ErrNotPositiveDefinite is wrapped by the error for a damped factor that its Method
	// cannot decompose. All ranks get it from the same Step: the one in which the result
	// would have taken effect.
	ErrNotPositiveDefinite = matrix.ErrNotPositiveDefinite

	// ErrNotFinite is wrapped by the error for a batch whose samples or gradients hold a NaN or
	// an infinity, or overflow. The factors are unharmed: skip the update of the weights,
	// and go on. The error matches ErrNotPositiveDefinite too.
	ErrNotFinite = errors.New("not finite")

	// ErrStopped is wrapped by the error that secondary ranks get once the primary grid has
	// closed. So they need not know the number of steps. Close then returns nil.
	ErrStopped = errors.New("the primary grid has stopped")
)

var errPanicked = errors.New("the passes, a Method or DampingAt panicked")

// invalid is the error for a bad argument that no other rank knows of yet.
func invalid(format string, args ...any) error {
	return &engine.OpError{Op: op, Err: fmt.Errorf("%w: %s", engine.ErrInvalid, fmt.Sprintf(format, args...))}
}

// A flaw says what is not finite in a batch, in a number that can travel. Zero is none.
type flaw int

// The parts of a layer that can have a flaw.
const (
	inInputs = iota
	inErrors
	inGradient
	inResult
	flawParts
)

func flawOf(layer, part int) flaw { return flaw(1 + layer*flawParts + part) }

// notFiniteError reports a flaw. It is the one error of Step after which training goes on.
type notFiniteError string

func (e notFiniteError) Error() string { return string(e) }

func (notFiniteError) Unwrap() []error { return []error{ErrNotFinite, ErrNotPositiveDefinite} }

// refuse returns the error for a flaw, or nil for none.
func (m model[T]) refuse(f flaw) error {
	if f == 0 {
		return nil
	}
	names := [flawParts]string{"input factor", "error factor", "gradient", "preconditioned gradient"}
	layer, part := int(f-1)/flawParts, int(f-1)%flawParts
	return notFiniteError(fmt.Sprintf("%s: the %s of this batch is %v", m.label(layer), names[part], ErrNotFinite))
}

// A finalError ends the training, but fails no communicator: each rank that it concerns
// finds it in its own time, and may need its transfers until then.
type finalError struct{ error }

// fatal keeps an error from the caller's Passes or Method from matching a sentinel that
// tells the caller's loop to go on, or to end normally.
func fatal(err error) error {
	if errors.Is(err, ErrNotFinite) || errors.Is(err, ErrStopped) {
		return errors.New(err.Error())
	}
	return err
}

// fail returns what Step should for err. Unless that is nil or a flaw, it passes err to the
// ranks that lack it, and records the first failure, of which err may be only an effect.
func (p *Preconditioner[T]) fail(err error) error {
	switch own := err.(type) { //nolint:errorlint // wrapped, they come from the caller's code, and other ranks lack them
	case nil:
	case notFiniteError:
		return &engine.OpError{Op: op, Err: own}
	case finalError:
		p.err = &engine.OpError{Op: op, Err: own.error}
	default:
		p.err = p.all.Fail(op, fatal(err))
		_ = p.peers.Fail(op, p.err) // the same, unless they have failed first
		_ = p.side.Fail(op, p.err)
	}
	if !errors.Is(p.err, ErrStopped) {
		p.failure = p.err
	}
	return p.err
}
