package gpu

import (
	"context"
	"errors"
	"fmt"

	"github.com/lbcomm/lbcomm/internal/gpu/driver"

	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/elem"
)

// Ticket is all of a device message that goes through the engine's matching.
// The data follows under library tags that the ticket names.
type Ticket struct{ Tag, Bytes int64 }

// Wire returns the memory of t.
func (t *Ticket) Wire() []byte { return bytesOf(t) }

// Each message takes two library tags, one each way, from the top quarter of the range.
const (
	firstTag = 3 << 29
	numTags  = 1 << 29
)

// NewTicket returns the ticket for a message of the given length.
func (g *Group) NewTicket(bytes int) *Ticket {
	return &Ticket{Tag: firstTag + int64(2*g.tickets.Add(1)%numTags), Bytes: int64(bytes)}
}

// Message is one end of a message whose ticket is on its way, or has arrived. Its
// stream is idle.
type Message struct {
	Peer   int
	Buffer Buffer // as long as the message
	GPU    *Context
	Stream driver.Stream

	port             call.Runner
	tellTag, hearTag int
}

// Tell sends host memory to the other end.
func (m *Message) Tell(ctx context.Context, b []byte) error {
	_, err := m.port.Run(ctx, call.Spec{Verb: call.Send, Type: elem.Uint8, Root: m.Peer, Tag: m.tellTag, Library: true, Uncounted: true, Src: b})
	return err
}

// Hear receives what the other end tells.
func (m *Message) Hear(ctx context.Context, b []byte) error {
	_, err := m.port.Run(ctx, call.Spec{Verb: call.Recv, Type: elem.Uint8, Root: m.Peer, Tag: m.hearTag, Library: true, Uncounted: true, Dst: b})
	return err
}

// Send sends the data of a ticket.
func (g *Group) Send(ctx context.Context, t *Ticket, m Message) error {
	m.tellTag, m.hearTag = int(t.Tag), int(t.Tag)+1
	if m.Peer == g.info.Rank {
		return g.deliver(ctx, t, &m, g.leaveParcel)
	}
	return g.deliver(ctx, t, &m, g.backend.Send)
}

// Receive receives the data of a ticket into the start of m's buffer.
func (g *Group) Receive(ctx context.Context, t *Ticket, m Message) error {
	if t.Bytes < 0 || t.Bytes > int64(m.Buffer.Len) {
		return fmt.Errorf("a message of %d bytes does not fit a buffer of %d", t.Bytes, m.Buffer.Len)
	}
	m.tellTag, m.hearTag, m.Buffer.Len = int(t.Tag)+1, int(t.Tag), int(t.Bytes)
	if m.Peer == g.info.Rank {
		return g.deliver(ctx, t, &m, g.takeParcel)
	}
	return g.deliver(ctx, t, &m, g.backend.Receive)
}

func (g *Group) deliver(ctx context.Context, t *Ticket, m *Message, move func(context.Context, *Message) error) error {
	if t.Bytes == 0 {
		return nil
	}
	if err := g.enter(m.GPU); err != nil {
		return err
	}
	defer g.active.Done()
	m.port = g.port
	return move(ctx, m)
}

// leaveParcel copies a message to oneself, so that its Send need not wait for a
// Recv that is behind it on the stream.
func (g *Group) leaveParcel(ctx context.Context, m *Message) error {
	a, err := m.GPU.scratch.Get(m.GPU, m.Buffer.Len)
	if err != nil {
		return err
	}
	g.mu.Lock()
	g.parcels[m.tellTag] = a
	g.mu.Unlock()
	if err := m.GPU.Finish(m.Stream, m.GPU.Copy(a.Base, m.Buffer.Ptr, m.Buffer.Len, m.Stream)); err != nil {
		return err
	}
	return m.Tell(ctx, nil)
}

func (g *Group) takeParcel(ctx context.Context, m *Message) error {
	if err := m.Hear(ctx, nil); err != nil {
		return err
	}
	g.mu.Lock()
	a := g.parcels[m.hearTag]
	delete(g.parcels, m.hearTag)
	g.mu.Unlock()
	return errors.Join(m.GPU.Finish(m.Stream, m.GPU.Copy(m.Buffer.Ptr, a.Base, m.Buffer.Len, m.Stream)), a.gpu.scratch.Put(a))
}

// Send offers a peer on the node to fetch the data itself.
func (b *builtin) Send(ctx context.Context, m *Message) error {
	if b.sameNode(m.Peer) {
		l := openLoan()
		defer l.close()
		offer := m.GPU.announce(l, Buffer{}, m.Buffer, true)
		if err := m.Tell(ctx, bytesOf(&offer)); err != nil {
			return err
		}
		var answer outcome
		if err := m.Hear(ctx, bytesOf(&answer)); err != nil {
			return err
		} else if answer == moved {
			return m.Tell(ctx, nil)
		}
	}
	t := transfer{out: []piece{{ptr: m.Buffer.Ptr, bytes: m.Buffer.Len}}, pieces: 1, longest: m.Buffer.Len}
	return m.GPU.relay(t, func(out, _ chunk) error { return m.Tell(ctx, out.data) })
}

func (b *builtin) Receive(ctx context.Context, m *Message) error {
	if b.sameNode(m.Peer) {
		var offer notice
		if err := m.Hear(ctx, bytesOf(&offer)); err != nil {
			return err
		}
		answer, err := fetch(m, &offer)
		if err != nil {
			return err
		}
		if err := m.Tell(ctx, bytesOf(&answer)); err != nil {
			return err
		} else if answer == moved {
			return m.Hear(ctx, nil) // the copy is right only if the sender has stayed
		}
	}
	t := transfer{in: []piece{{ptr: m.Buffer.Ptr, bytes: m.Buffer.Len}}, pieces: 1, longest: m.Buffer.Len}
	return m.GPU.relay(t, func(_, in chunk) error { return m.Hear(ctx, in.data) })
}

// fetch copies an offered message, if it is within reach.
func fetch(m *Message, offer *notice) (outcome, error) {
	c := m.GPU
	if own := (notice{GPU: c.UUID(), Space: c.space}); !own.reaches(offer) {
		return cannotMap, nil
	}
	c.imports.forget(offer.Space, &offer.Freed)
	v := visit{gpu: c}
	defer v.leave()
	switch _, src, err := v.enter(offer); {
	case err == nil:
		return moved, c.Finish(m.Stream, c.Copy(m.Buffer.Ptr, src, m.Buffer.Len, m.Stream))
	case errors.Is(err, errRecalled):
		return moved, err
	default:
		return cannotMap, nil
	}
}
