package engine

import (
	"bytes"
	"cmp"
	"context"
	"runtime"

	"github.com/lbcomm/lbcomm/async"
	"github.com/lbcomm/lbcomm/engine/internal/progress"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/elem"
)

const (
	// AnySource lets a receive take a message from any rank. It is not -1, so
	// the answer for a rank that does not exist is never taken for it.
	AnySource = progress.AnySource
	// AnyTag lets a receive take a message with any tag.
	AnyTag = progress.AnyTag
	// MaxTag is the largest tag, 2³¹−1. The smallest is 0.
	MaxTag = progress.MaxTag
)

// Status describes a message. Count is in the sender's elements.
type Status struct{ Source, Tag, Count int }

// Send sends buf to a rank. It returns once buf may be reused, which can take
// until the message is received; a send to oneself keeps a copy and never waits.
func Send[T Number](ctx context.Context, c *Comm, buf []T, to, tag int) error {
	return c.run(ctx, fill(&call.Spec{Verb: call.Send, Root: to, Tag: tag}, nil, buf), nil)
}

// Recv receives the oldest message that matches from and tag into the start of
// buf. One that is longer than buf, or of another element type, is ErrMismatch.
func Recv[T Number](ctx context.Context, c *Comm, buf []T, from, tag int) (Status, error) {
	status, err := c.withStatus(ctx, fill(&call.Spec{Verb: call.Recv, Root: from, Tag: tag}, buf, nil))
	return Status(status), err
}

// SendRecv sends src and receives into dst at once, so that ranks in a ring
// cannot block each other.
func SendRecv[T Number](ctx context.Context, c *Comm, dst, src []T, from, recvTag, to, sendTag int) (Status, error) {
	status, err := c.exchange(ctx,
		fill(&call.Spec{Verb: call.Send, Root: to, Tag: sendTag}, nil, src),
		fill(&call.Spec{Verb: call.Recv, Root: from, Tag: recvTag}, dst, nil))
	return Status(status), err
}

func (c *Comm) exchange(ctx context.Context, send, recv *call.Spec) (call.Status, error) {
	var out, in progress.Call
	if err := cmp.Or(c.check(ctx, send, &out), c.check(ctx, recv, &in)); err != nil {
		return call.Status{}, c.refuse(&call.Spec{Verb: call.Send, Name: "sendrecv"}, err)
	}
	if _, overlap := elem.Distance(in.Dst, out.Src); overlap {
		out.Src = bytes.Clone(out.Src)
	}
	defer runtime.KeepAlive(c)
	return c.group.Exchange(ctx, &out, &in)
}

// Probe waits for a message that matches from and tag, and describes it without
// receiving it.
func (c *Comm) Probe(ctx context.Context, from, tag int) (Status, error) {
	status, err := c.withStatus(ctx, &call.Spec{Verb: call.Probe, Root: from, Tag: tag, Uncounted: true})
	return Status(status), err
}

// ISend starts a Send.
func ISend[T Number](ctx context.Context, c *Comm, buf []T, to, tag int) *async.Request {
	return c.start(ctx, fill(&call.Spec{Verb: call.Send, Root: to, Tag: tag}, nil, buf), nil)
}

// IRecv starts a Recv. If status is not nil, it is set when the request succeeds.
func IRecv[T Number](ctx context.Context, c *Comm, buf []T, from, tag int, status *Status) *async.Request {
	return c.start(ctx, fill(&call.Spec{Verb: call.Recv, Root: from, Tag: tag}, buf, nil), (*call.Status)(status))
}
