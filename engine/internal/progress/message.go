package progress

import (
	"fmt"
	"slices"

	"github.com/lbcomm/lbcomm/engine/internal/fault"
	"github.com/lbcomm/lbcomm/engine/internal/transport"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/elem"
)

// The Flags of a message's frame.
const (
	libraryFlag uint8 = 1 << iota
	deviceFlag        // Total counts device memory, and the payload describes it
)

// post is a group's messages.
type post struct {
	pending   []*op          // every Send, Recv and Probe that has not ended
	posted    queue[*op]     // the receives and probes that have matched nothing
	arrived   queue[*parked] // the messages that no receive has matched
	active    []*stream      // those with a pending message, or that had one lately
	wildcards int            // how many of posted take any source
}

// A transfer is how far a message has come.
type transfer struct {
	index  int     // in pending
	stream *stream // nil while a receive from any source has matched nothing
	result call.Status
	// committed is set once the other end knows of the message or the receive.
	committed bool
	offer     uint32
	data      []byte // the bytes still to move
	flight    Flight // set while a Carrier moves them
	ticket    uint64 // what a receive's Carrier has to tell the sender's
}

func (g *Group) beginMessage(o *op) {
	o.transfer = transfer{index: len(g.pending)}
	g.pending = append(g.pending, o)
	if f := g.failure(); f != nil {
		g.finish(o, f)
	}
}

// launch queues a send, or looks for a receive's message.
func (g *Group) launch(o *op) {
	if o.Root != AnySource {
		g.bind(o, g.streamTo(o.Root))
	}
	if o.Verb == call.Send {
		if o.data = o.Src; o.Root == g.Rank {
			g.sendToSelf(o)
		} else {
			o.stream.outbox.push(o)
		}
		return
	}
	i := slices.IndexFunc(g.arrived.all(), func(p *parked) bool { return o.matches(p.from, &p.Header) })
	switch {
	case i < 0 || g.halted:
		g.posted.push(o)
		if o.Root == AnySource {
			g.wildcards++
		}
	case o.Verb == call.Probe:
		p := g.arrived.all()[i]
		g.answerProbe(o, p.from, &p.Header)
	default:
		g.deliverParked(o, g.arrived.take(i))
	}
}

// sendToSelf delivers a message at once or keeps a copy, whatever its length: a
// rank cannot be held back until it receives.
func (g *Group) sendToSelf(o *op) {
	h := transport.Header{Kind: ownFrame}
	o.label(&h)
	if recv := g.claim(o.stream, &h); recv == nil {
		g.arrived.push(newParked(o.stream, &h, o.data))
	} else if g.match(recv, o.stream, &h) {
		copy(recv.data, o.data)
		g.finish(recv, nil)
	}
	if !o.done { // a mismatch has ended it
		g.finish(o, nil)
	}
}

func (g *Group) deliverParked(o *op, p *parked) {
	s := p.from
	switch {
	case !g.match(o, s, &p.Header):
	case p.Kind == offerFrame:
		s.accept(o, p.offer)
		p.recycle()
	case p.Kind == ownFrame:
		copy(o.data, p.payload)
		p.recycle()
		g.finish(o, nil)
	default:
		copy(o.data, p.payload)
		s.unpark(p, &s.messages)
		g.finish(o, nil)
	}
}

// bind ties a message to its peer's stream, whose link is then read.
func (g *Group) bind(o *op, s *stream) {
	o.stream = s
	if s.users++; !s.listed {
		s.listed, g.active = true, append(g.active, s)
	}
}

func (g *Group) unlist(o *op) {
	g.pending = dropAt(g.pending, o.index)
	if o.index < len(g.pending) {
		g.pending[o.index].index = o.index
	}
	if o.stream != nil {
		o.stream.users--
	}
	if o.flight != nil {
		o.land()
	}
	o.data = nil
}

// withdraw takes back a message that has not been committed.
func (g *Group) withdraw(o *op) bool {
	switch {
	case o.committed:
		return false
	case o.Verb != call.Send:
		if g.posted.remove(o) && o.Root == AnySource {
			g.wildcards--
		}
	case o.stream != nil:
		o.stream.outbox.remove(o)
	}
	return true
}

func (o *op) flags() (flags uint8) {
	if o.Library {
		flags |= libraryFlag
	}
	if o.Device {
		flags |= deviceFlag
	}
	return flags
}

// columns is the Sig of a message's frame: 0, or one more than a matrix's columns.
func (o *op) columns() uint32 {
	if !o.Shape.Matrix {
		return 0
	}
	return uint32(o.Shape.Cols) + 1
}

// label describes a send in a header.
func (o *op) label(h *transport.Header) {
	h.Type, h.Flags, h.Seq, h.Sig, h.Total = uint8(o.Type), o.flags(), uint32(o.Tag), o.columns(), uint64(o.Count)
}

func (o *op) matches(s *stream, h *transport.Header) bool {
	return (o.Root == AnySource || o.Root == s.rank) &&
		(o.Tag == AnyTag || uint32(o.Tag) == h.Seq) &&
		o.Library == (h.Flags&libraryFlag != 0)
}

// claim returns the oldest posted receive that takes a message, or nil. Probes
// that were posted ahead of it learn of the message.
func (g *Group) claim(s *stream, h *transport.Header) *op {
	for i := 0; i < g.posted.len(); {
		if !g.posted.all()[i].matches(s, h) {
			i++
			continue
		}
		o := g.posted.take(i)
		if o.Root == AnySource {
			g.wildcards--
		}
		if o.Verb == call.Recv {
			return o
		}
		g.answerProbe(o, s, h)
	}
	return nil
}

func statusOf(s *stream, h *transport.Header) call.Status {
	return call.Status{Source: s.rank, Tag: int(h.Seq), Count: int(h.Total)}
}

func (g *Group) answerProbe(o *op, s *stream, h *transport.Header) {
	o.result = statusOf(s, h)
	g.finish(o, nil)
}

// fit prepares a receive for a message, and reports whether it can hold it.
func (o *op) fit(s *stream, h *transport.Header) bool {
	if elem.Type(h.Type) != o.Type || h.Total > uint64(o.Count) || h.Flags != o.flags() ||
		o.Shape.Matrix && (h.Total != uint64(o.Count) || h.Sig != 0 && h.Sig != o.columns()) {
		return false
	}
	o.result = statusOf(s, h)
	size := o.result.Count * o.Type.Size()
	if o.data = o.Dst; !o.Device {
		o.data = o.Dst[:size]
	}
	if o.Received = int64(size); s.rank == s.group.Rank {
		o.Received = 0
	}
	return h.Kind != eagerFrame || int(h.Len) == len(o.data)
}

// match commits a receive to a message. If the two do not fit, the group fails.
func (g *Group) match(o *op, s *stream, h *transport.Header) bool {
	if o.committed = true; o.stream == nil {
		g.bind(o, s)
	}
	fits := o.fit(s, h)
	if !fits {
		me, peer := g.e.job.Rank, s.link.peer
		g.condemn(fault.New(fault.Mismatch, []int{me, peer}, "rank %d sent %s with tag %d, and rank %d has room for %s",
			peer, describe(elem.Type(h.Type), h.Total, h.Sig, h.Flags), h.Seq,
			me, describe(o.Type, uint64(o.Count), o.columns(), o.flags())).In(o.Operation(), 0))
	}
	return fits
}

func describe(t elem.Type, count uint64, columns uint32, flags uint8) string {
	text := fmt.Sprintf("%d %v", count, t)
	if cols := uint64(columns) - 1; columns > 1 {
		text = fmt.Sprintf("a %d×%d %v matrix", count/cols, cols, t)
	}
	if flags&deviceFlag != 0 {
		text += " in device memory"
	}
	return text
}

// advanceMessages moves the group's messages as far as they go.
func (g *Group) advanceMessages() {
	if g.wildcards > 0 {
		g.e.drain()
	}
	for i := len(g.active) - 1; i >= 0 && !g.halted; i-- {
		s := g.active[i]
		if s.advanceMailbox(); s.users == 0 && !g.halted {
			s.listed, g.active = false, dropAt(g.active, i)
		}
	}
}

// hasUnsentEager reports whether a send waits only for its link, not for a receive.
func (g *Group) hasUnsentEager() bool {
	return slices.ContainsFunc(g.active, func(s *stream) bool {
		o := s.outbox.front()
		return o != nil && s.link.state != dead && len(o.data) <= s.eagerLimit() && s.messages.admits(len(o.data))
	})
}
