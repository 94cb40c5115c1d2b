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

// Future is the outcome of work in progress. The zero value has ended without error.
type Future struct {
	// done is nil until someone asks for the channel, which most never do, and is
	// &closed once the work has ended.
	done    atomic.Pointer[chan struct{}]
	err     error // written once, before done is &closed
	driver  Driver
	started bool
}

var closed = func() chan struct{} {
	c := make(chan struct{})
	close(c)
	return c
}()

// Start makes a zero Future incomplete. driver may be nil.
func (f *Future) Start(driver Driver) { f.driver, f.started = driver, true }

// Completed returns a Future that has ended with err.
func Completed(err error) *Future { return &Future{err: err} }

// Complete records the outcome. It is called once, after Start.
func (f *Future) Complete(err error) {
	f.err = err
	if waiting := f.done.Swap(&closed); waiting != nil {
		close(*waiting)
	}
}

// Err returns the outcome of a Future that is complete.
func (f *Future) Err() error { return f.err }

// IsComplete reports whether there is an outcome.
func (f *Future) IsComplete() bool { return !f.started || f.done.Load() == &closed }

// Channel returns a channel that Complete closes.
func (f *Future) Channel() <-chan struct{} {
	if !f.started {
		return closed
	}
	if f.done.Load() == nil {
		c := make(chan struct{})
		f.done.CompareAndSwap(nil, &c)
	}
	return *f.done.Load()
}

// Done is Channel for a goroutine that will not drive the work.
func (f *Future) Done() <-chan struct{} {
	if f.driver != nil && !f.IsComplete() {
		f.driver.Expedite()
	}
	return f.Channel()
}

// Wait returns the outcome, driving the work until there is one.
func (f *Future) Wait() error {
	switch {
	case f.IsComplete() && f.err == nil:
		return nil
	case f.driver != nil:
		f.driver.Drive(f)
	default:
		<-f.Channel()
	}
	return f.err
}

// Test returns the outcome if there is one, after one attempt to advance.
func (f *Future) Test() (done bool, err error) {
	if f.driver != nil && !f.IsComplete() {
		f.driver.Poll(f)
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
		s.unused = make([]Future, 32)
	}
	f := &s.unused[0]
	s.unused = s.unused[1:]
	return f
}
