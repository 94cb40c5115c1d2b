// Package future is the inside of async.Request: a result that the engine
// completes, and that a waiter can help along.
package future

import "sync/atomic"

// Driver advances the work behind a Future. It may have gone on to other work, if
// the Future is complete.
type Driver interface {
	// Drive returns once f is complete, and its error may be acted on.
	Drive(f *Future)
	// Poll advances what it can without blocking.
	Poll(f *Future)
	// Expedite says that a goroutine may now block on the Future's channel, and not drive it.
	Expedite()
}

var closed = func() chan struct{} {
	c := make(chan struct{})
	close(c)
	return c
}()

// Future is the outcome of work in progress. The zero value has ended without error.
//
// It is one word, since programs make millions of them a second and each is garbage
// for the collector. What more a Future needs is in a State that it points to.
type Future struct{ state atomic.Pointer[State] }

// State is a Future that is incomplete or has failed. It is never changed once a Future
// points to it, so a Driver can use one for all its Futures.
type State struct {
	Driver Driver // may be nil

	done chan struct{} // nil until someone asks for it, which most never do
	err  error         // nil while the work goes on
}

// Start makes a zero Future incomplete.
func (f *Future) Start(s *State) { f.state.Store(s) }

// Completed returns a Future that has ended with err.
func Completed(err error) *Future {
	f := new(Future)
	if err != nil {
		f.state.Store(&State{err: err})
	}
	return f
}

// Complete records the outcome. It is called once, after Start.
func (f *Future) Complete(err error) {
	var outcome *State
	if err != nil {
		outcome = &State{Driver: f.state.Load().Driver, err: err}
	}
	if done := f.state.Swap(outcome).done; done != nil {
		close(done)
	}
}

func (s *State) isComplete() bool { return s == nil || s.err != nil }

// IsComplete reports whether there is an outcome.
func (f *Future) IsComplete() bool { return f.state.Load().isComplete() }

// Err returns the outcome of a Future that is complete.
func (f *Future) Err() error {
	if s := f.state.Load(); s != nil {
		return s.err
	}
	return nil
}

// Channel returns a channel that Complete closes.
func (f *Future) Channel() <-chan struct{} {
	for {
		s := f.state.Load()
		switch {
		case s.isComplete():
			return closed
		case s.done != nil:
			return s.done
		}
		f.state.CompareAndSwap(s, &State{Driver: s.Driver, done: make(chan struct{})})
	}
}

// Done is Channel for a goroutine that will not drive the work.
func (f *Future) Done() <-chan struct{} {
	if s := f.state.Load(); !s.isComplete() && s.Driver != nil {
		s.Driver.Expedite()
	}
	return f.Channel()
}

// Wait returns the outcome, driving the work until there is one.
func (f *Future) Wait() error {
	switch s := f.state.Load(); {
	case s == nil:
		return nil
	case s.Driver != nil:
		s.Driver.Drive(f)
	default:
		<-f.Channel()
	}
	return f.Err()
}

// Test returns the outcome if there is one, after one attempt to advance.
func (f *Future) Test() (done bool, err error) {
	if s := f.state.Load(); !s.isComplete() && s.Driver != nil {
		s.Driver.Poll(f)
	}
	if !f.IsComplete() {
		return false, nil
	}
	return true, f.Wait()
}

// A Slab allocates Futures some at a time, as one allocation costs a third of a small
// request. It is not safe for concurrent use.
type Slab struct{ unused []Future }

// New returns a zero Future.
func (s *Slab) New() *Future {
	if len(s.unused) == 0 {
		s.unused = make([]Future, 64)
	}
	f := &s.unused[0]
	s.unused = s.unused[1:]
	return f
}
