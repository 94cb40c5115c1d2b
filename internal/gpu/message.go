package gpu

import (
	"context"

	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/gpu/driver"
)

// Message is one end of a message that the engine has matched. Its stream is idle.
type Message struct {
	Peer   int
	Buffer Buffer // as long as the message
	GPU    *Context
	Stream driver.Stream

	// The two ends talk on Comm, under library tags that are theirs alone.
	Comm             call.Runner
	SendTag, RecvTag int
}

// SendControl sends host memory to the other end.
func (m *Message) SendControl(ctx context.Context, b []byte) error {
	_, err := m.Comm.Run(ctx, call.Spec{Verb: call.Send, Type: elem.Uint8, Root: m.Peer, Tag: m.SendTag, Library: true, Uncounted: true, Src: b})
	return err
}

// RecvControl receives what the other end passes to SendControl.
func (m *Message) RecvControl(ctx context.Context, b []byte) error {
	_, err := m.Comm.Run(ctx, call.Spec{Verb: call.Recv, Type: elem.Uint8, Root: m.Peer, Tag: m.RecvTag, Library: true, Uncounted: true, Dst: b})
	return err
}
