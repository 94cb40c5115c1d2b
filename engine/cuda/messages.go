package cuda

import (
	"context"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/comm"
)

// Send is [engine.Send] on s, which may not pass it until the message has been
// received. It matches only a receive into device memory. Once made it cannot be
// taken back: if its context ends first, the communicator fails.
func Send[T engine.Number](ctx context.Context, c *engine.Comm, buf Slice[T], to, tag int, s *Stream) error {
	return s.internal().Message(ctx, (*comm.Comm)(c), call.Spec{Verb: call.Send, Root: to, Tag: tag}, buf.extent(), nil)
}

// Recv is [engine.Recv] on s. It returns once a message has matched, which takes
// only that the sender has called Send; the data arrives in the order of s.
func Recv[T engine.Number](ctx context.Context, c *engine.Comm, buf Slice[T], from, tag int, s *Stream) (engine.Status, error) {
	status, err := s.internal().Recv(ctx, (*comm.Comm)(c), buf.extent(), from, tag)
	return engine.Status(status), err
}

// SendRecv is [engine.SendRecv] on s. It returns when [Recv] would.
func SendRecv[T engine.Number](ctx context.Context, c *engine.Comm, dst, src Slice[T], from, recvTag, to, sendTag int, s *Stream) (engine.Status, error) {
	status, err := s.internal().SendRecv(ctx, (*comm.Comm)(c), dst.extent(), src.extent(), from, recvTag, to, sendTag)
	return engine.Status(status), err
}
