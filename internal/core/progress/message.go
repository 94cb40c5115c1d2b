package progress

import (
	"context"
	"sync"

	"github.com/lbcomm/lbcomm/internal/backend"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/core/link"
	"github.com/lbcomm/lbcomm/internal/core/link/transport"
	"github.com/lbcomm/lbcomm/internal/core/list"
	"github.com/lbcomm/lbcomm/internal/core/progress/match"
	"github.com/lbcomm/lbcomm/internal/core/watch"
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/fault"
)

// messages is a group's Sends, Recvs and Probes.
type messages struct {
	pending    []*op                   // those that have not ended
	posted     match.Queue[op]         // the receives and probes that have matched nothing
	unexpected match.Queue[unexpected] // the messages that no receive has matched
	sendingTo  []*peer                 // those with something to send, or that had lately

	cancelling sync.WaitGroup // failed messages whose buffers the back end still has
}

// A transfer is how far a message has come.
type transfer struct {
	item     match.Item[op] // in posted, or in its peer's outbox
	index    int            // in pending
	peer     *peer          // whose link it has read; nil while it needs none
	wildcard bool           // it has every link read
	data     []byte         // the bytes still to move
	result   call.Status

	// committed is set once the other end knows of the message or the receive.
	committed bool
	number    uint32          // of its ReadyToSend
	moving    backend.Request // set while a back end moves the payload
	ticket    uint64          // what a receive's back end has to tell the sender's
}

func (g *Group) submitMessage(ctx context.Context, o *op, mayHold bool) {
	o.seq, o.committed = 0, false
	switch {
	case g.failure() != nil:
		g.publish(o, g.failure())
	case ctx.Err() != nil:
		g.publish(o, watch.Interruption(ctx, g.e.job.Rank, watch.TooLate))
	case g.halted: // the fault, once it is known, ends o
		g.addPending(o)
	case o.Verb != call.Send:
		g.addPending(o)
		g.post(o)
	case o.Root == g.Rank:
		g.addPending(o)
		g.sendToSelf(o)
	default:
		g.peerAt(o.Root).submitSend(o, mayHold)
	}
}

func (g *Group) addPending(o *op) { o.index, g.pending = len(g.pending), append(g.pending, o) }

// finishMessage ends a pending message that is in none of its peer's queues but the outbox. f is nil for success.
func (g *Group) finishMessage(o *op, f *fault.Fault) {
	g.pending[len(g.pending)-1].index = o.index
	g.pending = list.DropAt(g.pending, o.index)
	o.item.Remove()
	o.stopListening()
	o.data = nil
	if o.moving != nil {
		g.finishOnBackend(o, f)
	} else {
		g.publish(o, f)
	}
}

// listen has the frames that a message waits for read: p's, or with nil, those of every link.
func (o *op) listen(p *peer) {
	if p == nil {
		o.wildcard = true
		o.e.links.ListenToAll(1)
		return
	}
	o.peer = p
	p.waiting++
	p.Link.Listen()
}

func (o *op) stopListening() {
	switch {
	case o.wildcard:
		o.wildcard = false
		o.e.links.ListenToAll(-1)
	case o.peer != nil:
		o.peer.waiting--
		o.peer.Link.Unlisten()
		o.peer = nil
	}
}

// post gives a receive or probe its message if that has come, and otherwise lets it wait.
func (g *Group) post(o *op) {
	o.item.Key = match.Key{Source: call.AnySource, Tag: int32(o.Tag), Library: o.Library}
	if o.Root != call.AnySource {
		o.item.Key.Source = int32(g.Members[o.Root])
	}
	var u *unexpected
	if g.unexpected.Len() > 0 {
		u = g.unexpected.FindMessage(o.item.Key)
	}
	switch {
	case u == nil && o.Root == call.AnySource:
		g.posted.Push(&o.item)
		o.listen(nil)
	case u == nil:
		g.posted.Push(&o.item)
		o.listen(g.peerAt(o.Root))
	case o.Verb == call.Probe:
		g.answerProbe(o, u.from, &u.Header)
	default:
		u.item.Remove()
		g.deliver(o, u)
	}
}

// deliver gives a receive an unexpected message.
func (g *Group) deliver(o *op, u *unexpected) {
	p := u.from
	switch {
	case !g.commit(o, p, &u.Header):
	case u.Kind == link.ReadyToSend:
		p.clearToSend(o, u.number)
		u.recycle()
	case p.rank == g.Rank:
		copy(o.data, u.payload)
		u.recycle()
		g.finishMessage(o, nil)
	default:
		copy(o.data, u.payload)
		u.release(&p.Messages)
		g.finishMessage(o, nil)
	}
}

// sendToSelf delivers a message at once or keeps a copy, whatever its length: a
// rank cannot be held back until it receives.
func (g *Group) sendToSelf(o *op) {
	self, h := g.peerAt(g.Rank), transport.Header{Kind: link.Data}
	o.label(&h)
	if recv := g.claim(self, &h); recv == nil {
		g.keep(newUnexpected(self, &h, o.Src))
	} else if g.commit(recv, self, &h) {
		copy(recv.data, o.Src)
		g.finishMessage(recv, nil)
	}
	if !o.done { // a mismatch has ended it
		g.finishMessage(o, nil)
	}
}

// keep adds a message to the unexpected ones.
func (g *Group) keep(u *unexpected) {
	u.item.Key = keyOf(u.from, &u.Header)
	g.unexpected.Push(&u.item)
}

// label describes a send in a header.
func (o *op) label(h *transport.Header) {
	h.Type, h.Flags, h.Seq, h.Sig, h.Total = uint8(o.Type), o.Envelope.Flags, uint32(o.Tag), o.Envelope.Columns, o.Envelope.Count
}

func envelopeOf(h *transport.Header) call.Envelope {
	return call.Envelope{Count: h.Total, Columns: h.Sig, Type: elem.Type(h.Type), Flags: h.Flags}
}

// keyOf names the source by its world rank, as a message can arrive before its group is open.
func keyOf(from *peer, h *transport.Header) match.Key {
	return match.Key{Source: int32(from.Link.Peer), Tag: int32(h.Seq), Library: h.Flags&call.LibraryFlag != 0}
}

func statusOf(from *peer, h *transport.Header) call.Status {
	return call.Status{Source: from.rank, Tag: int(h.Seq), Count: int(h.Total)}
}

// claim takes the oldest posted receive that matches a message, or returns nil. Probes
// that were posted ahead of it learn of the message.
func (g *Group) claim(from *peer, h *transport.Header) *op {
	for {
		o := g.posted.FindReceive(keyOf(from, h))
		if o == nil {
			return nil
		}
		if o.Verb == call.Recv {
			o.item.Remove()
			return o
		}
		g.answerProbe(o, from, h)
	}
}

func (g *Group) answerProbe(o *op, from *peer, h *transport.Header) {
	o.result = statusOf(from, h)
	g.finishMessage(o, nil)
}

// commit ties a receive to a message, and reports whether the two fit. If not, the group fails.
func (g *Group) commit(o *op, from *peer, h *transport.Header) bool {
	size := int(h.Total) * o.Type.Size()
	payload := size
	if o.Device {
		payload = len(o.Dst)
	}
	if sent := envelopeOf(h); !o.Envelope.Holds(sent) && !o.takesValue(sent) || h.Kind == link.Eager && int(h.Len) != payload {
		me, other := g.e.job.Rank, from.Link.Peer
		g.fail(o.blame(fault.New(fault.Mismatch, []int{me, other}, "rank %d sent %s with tag %d, and rank %d has room for %s",
			other, sent.Describe(), h.Seq, me, o.describeRoom())))
		return false
	}
	if o.Encoded {
		payload = o.makeRoom(h)
	}
	o.committed, o.result, o.data = true, statusOf(from, h), o.Dst[:payload]
	if from.rank != g.Rank {
		o.received = int64(size)
	}
	if o.peer != from {
		o.stopListening()
		o.listen(from)
	}
	return true
}

// advanceMessages sends what it can.
func (g *Group) advanceMessages() {
	for i := len(g.sendingTo) - 1; i >= 0 && !g.halted; i-- {
		p := g.sendingTo[i]
		p.advanceTransfers()
		if !g.halted && !p.hasOutput() {
			p.isSending, g.sendingTo = false, list.DropAt(g.sendingTo, i)
		}
	}
}
