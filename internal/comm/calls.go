package comm

import (
	"context"
	"runtime"

	"github.com/lbcomm/lbcomm/async"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/core/progress"
	"github.com/lbcomm/lbcomm/internal/cores"
	"github.com/lbcomm/lbcomm/internal/fault"
	"github.com/lbcomm/lbcomm/internal/future"
)

// Call makes a blocking call. status is for Recv and Probe.
func (c *Comm) Call(ctx context.Context, s *call.Spec, status *call.Status) error {
	if c.isNil() || ctx == nil {
		return c.Refuse(*s, fault.ErrNilContext)
	}
	if c.onBackend(s) {
		slot, err := c.group.Reserve(ctx, s)
		if err != nil {
			return err
		}
		return c.runOnBackend(ctx, slot)
	}
	err := c.group.Run(ctx, s, status)
	runtime.KeepAlive(c)
	return err
}

// Run is Call as a call.Runner has it.
func (c *Comm) Run(ctx context.Context, s call.Spec) (status call.Status, err error) {
	err = c.Call(ctx, &s, &status)
	return status, err
}

func (c *Comm) runCollective(ctx context.Context, s call.Spec) error { return c.Call(ctx, &s, nil) }

// Start is Call without waiting. If status is not nil, it is set before the request ends.
func (c *Comm) Start(ctx context.Context, s *call.Spec, status *call.Status) *async.Request {
	if c.isNil() || ctx == nil {
		return Ended(c.Refuse(*s, fault.ErrNilContext))
	}
	cores.ReserveProcessor()
	return c.start(ctx, s, status)
}

// start is Start for a caller that will wait before it computes.
func (c *Comm) start(ctx context.Context, s *call.Spec, status *call.Status) *async.Request {
	if c.onBackend(s) {
		slot, err := c.group.Reserve(ctx, s)
		if err != nil {
			return Ended(err)
		}
		return async.Go(func() error { return c.runOnBackend(ctx, slot) })
	}
	request := c.group.Start(ctx, s, status)
	runtime.KeepAlive(c)
	return (*async.Request)(request)
}

// Ended returns a request that has ended with err.
func Ended(err error) *async.Request { return (*async.Request)(future.Completed(err)) }

// Exchange makes a send and a receive at once, and waits for both.
func (c *Comm) Exchange(ctx context.Context, send, recv *call.Spec) (call.Status, error) {
	if c.isNil() || ctx == nil {
		return call.Status{}, c.Refuse(call.Spec{Verb: call.Send, Name: progress.ExchangeOp}, fault.ErrNilContext)
	}
	defer runtime.KeepAlive(c)
	return c.group.Exchange(ctx, send, recv)
}

// ReceiveValue makes an Encoded receive, and returns the message.
func (c *Comm) ReceiveValue(ctx context.Context, s call.Spec) ([]byte, call.Status, error) {
	if c.isNil() || ctx == nil {
		return nil, call.Status{}, c.Refuse(s, fault.ErrNilContext)
	}
	defer runtime.KeepAlive(c)
	return c.group.ReceiveValue(ctx, &s)
}

// Refuse returns ErrInvalid with cause for a call that the caller found bad. The other
// ranks of a collective would wait for this one, so the communicator then fails.
func (c *Comm) Refuse(s call.Spec, cause error) error {
	if c.isNil() {
		return fault.Local(fault.Invalid, s.Operation(), errNilComm)
	}
	defer runtime.KeepAlive(c)
	return c.group.Refuse(s.Verb, s.Operation(), cause)
}

// Fail fails the communicator on all its ranks, unless it has failed already, and returns
// its error as that of the named operation. The failure has cause's sentinel, or else
// ErrAborted, and blames the ranks that cause blames, or else this one.
func (c *Comm) Fail(op string, cause error) error {
	if c.isNil() {
		return fault.Local(fault.Invalid, op, errNilComm)
	}
	defer runtime.KeepAlive(c)
	return c.group.Fail(fault.OfError(c.member.rank, cause), op)
}

// Conclude ends a collective that went on to work on communicators derived from c,
// with the outcome err on this rank. No rank returns while another is still at
// work, or its next call, by failing, could fail that work. If err is not nil it
// fails c, so that all ranks share the outcome.
func (c *Comm) Conclude(ctx context.Context, op string, err error) error {
	if err != nil {
		return c.Fail(op, err)
	}
	// The work stands. If c has failed, its next call says so.
	_ = c.runCollective(ctx, call.Spec{Verb: call.Barrier, Name: op, Uncounted: true})
	return nil
}

// Count adds payload bytes, but no call, to the counters under s's name.
func (c *Comm) Count(s call.Spec, sent, received int64) {
	if c.Size() > 1 && !s.Uncounted {
		c.group.Count(s.Verb, s.Name, sent, received)
	}
}
