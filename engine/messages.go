package engine

import (
	"context"

	"github.com/lbcomm/lbcomm/async"
	"github.com/lbcomm/lbcomm/internal/call"
)

const (
	// AnySource lets a receive take a message from any rank. It is not -1, so
	// the answer for a rank that does not exist is never taken for it.
	AnySource = call.AnySource
	// AnyTag lets a receive take a message with any tag.
	AnyTag = call.AnyTag
	// MaxTag is the largest tag, 2³¹−1. The smallest is 0.
	MaxTag = call.MaxTag
)

// Status describes a message. Count is in the sender's elements.
type Status struct{ Source, Tag, Count int }

// Send sends buf to a rank. It returns once buf may be reused, which can take
// until the message is received; a send to oneself keeps a copy and never waits.
func Send[T Number](ctx context.Context, c *Comm, buf []T, to, tag int) error {
	return c.core().Call(ctx, fill(&call.Spec{Verb: call.Send, Root: to, Tag: tag}, nil, buf), nil)
}

// Recv receives the oldest message that matches from and tag into the start of
// buf. One that is longer than buf, or of another element type, is ErrMismatch.
func Recv[T Number](ctx context.Context, c *Comm, buf []T, from, tag int) (Status, error) {
	var status call.Status
	err := c.core().Call(ctx, fill(&call.Spec{Verb: call.Recv, Root: from, Tag: tag}, buf, nil), &status)
	return Status(status), err
}

// SendRecv sends src and receives into dst at once, so that ranks in a ring
// cannot block each other.
func SendRecv[T Number](ctx context.Context, c *Comm, dst, src []T, from, recvTag, to, sendTag int) (Status, error) {
	status, err := c.core().Exchange(ctx,
		fill(&call.Spec{Verb: call.Send, Root: to, Tag: sendTag}, nil, src),
		fill(&call.Spec{Verb: call.Recv, Root: from, Tag: recvTag}, dst, nil))
	return Status(status), err
}

// Probe waits for a message that matches from and tag, and describes it without
// receiving it.
func (c *Comm) Probe(ctx context.Context, from, tag int) (Status, error) {
	var status call.Status
	err := c.core().Call(ctx, &call.Spec{Verb: call.Probe, Root: from, Tag: tag, Uncounted: true}, &status)
	return Status(status), err
}

// ISend starts a Send.
func ISend[T Number](ctx context.Context, c *Comm, buf []T, to, tag int) *async.Request {
	return c.core().Start(ctx, fill(&call.Spec{Verb: call.Send, Root: to, Tag: tag}, nil, buf), nil)
}

// IRecv starts a Recv. If status is not nil, it is set when the request succeeds.
func IRecv[T Number](ctx context.Context, c *Comm, buf []T, from, tag int, status *Status) *async.Request {
	return c.core().Start(ctx, fill(&call.Spec{Verb: call.Recv, Root: from, Tag: tag}, buf, nil), (*call.Status)(status))
}
