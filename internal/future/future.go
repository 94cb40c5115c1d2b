// Package future is the inside of async.Request: a result that the engine
// completes, and that a waiter can help along.
package future

// Driver advances the work behind a Future on the calling goroutine.
type Driver interface {
	// Drive returns once the Future is complete, and its error may be acted on.
	Drive()
	// Poll advances what it can without blocking.
	Poll()
}

// Future is the outcome of work in progress.
type Future struct {
	done   chan struct{}
	err    error // written once, before done closes
	driver Driver
}

// New returns an incomplete Future. driver may be nil.
func New(driver Driver) *Future { return &Future{done: make(chan struct{}), driver: driver} }

// Completed returns a Future that has ended with err.
func Completed(err error) *Future {
	f := New(nil)
	f.Complete(err)
	return f
}

// Complete records the outcome. It is called once.
func (f *Future) Complete(err error) {
	f.err = err
	close(f.done)
}

// Done returns a channel that Complete closes.
func (f *Future) Done() <-chan struct{} { return f.done }

// Wait returns the outcome, driving the work until there is one.
func (f *Future) Wait() error {
	if f.driver != nil && (!f.complete() || f.err != nil) {
		f.driver.Drive()
	}
	<-f.done
	return f.err
}

// Test returns the outcome if there is one, after one attempt to advance.
func (f *Future) Test() (done bool, err error) {
	if f.driver != nil && !f.complete() {
		f.driver.Poll()
	}
	if !f.complete() {
		return false, nil
	}
	return true, f.Wait()
}

func (f *Future) complete() bool {
	select {
	case <-f.done:
		return true
	default:
		return false
	}
}
