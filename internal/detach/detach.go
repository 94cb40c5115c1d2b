// Package detach has a context for work that may outlast the call that starts it.
package detach

import (
	"context"
	"errors"
)

// A Context keeps the deadline of a call's context, but is cancelled with it only until
// Detach. So a program can cancel that context as soon as the call has returned.
type Context struct {
	context.Context
	stop   func() bool
	cancel context.CancelFunc
}

// New returns the Context of a call. Release must follow.
func New(call context.Context) Context {
	var c Context
	if deadline, ok := call.Deadline(); ok {
		c.Context, c.cancel = context.WithDeadline(context.WithoutCancel(call), deadline)
	} else {
		c.Context, c.cancel = context.WithCancel(context.WithoutCancel(call))
	}
	cancel := c.cancel
	follow := func() {
		if errors.Is(call.Err(), context.Canceled) { // a deadline ends the Context itself, with the right error
			cancel()
		}
	}
	follow() // AfterFunc would get there only later
	c.stop = context.AfterFunc(call, follow)
	return c
}

// Detach lets the work go on if the call's context is cancelled.
func (c Context) Detach() { c.stop() }

// Release follows the end of the work, or cancels it. It may be repeated.
func (c Context) Release() {
	c.stop()
	c.cancel()
}
