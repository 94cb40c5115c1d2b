package progress

import (
	"context"

	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/codec"
	"github.com/lbcomm/lbcomm/internal/core/link"
	"github.com/lbcomm/lbcomm/internal/core/link/transport"
)

// maxRoomUnderLock is the longest buffer that is made for a peer's value while the lock is held.
// Zeroing the longest value's would hold up all of the rank's calls for a tenth of a second.
const maxRoomUnderLock = 1 << 20

// ReceiveValue makes an Encoded receive, and returns the message. The buffer is made when
// the two match, because after a Probe another goroutine could take the message first.
func (g *Group) ReceiveValue(ctx context.Context, s *call.Spec) (encoding []byte, status call.Status, err error) {
	e := g.e
	e.mu.Lock()
	o, err := g.newOp(s)
	if err != nil {
		e.mu.Unlock()
		return nil, status, g.Refuse(s.Verb, s.Operation(), err)
	}
	g.submit(ctx, o, false)
	if !o.done {
		e.await(ctx, o)
	}
	err = o.err()
	if err == nil {
		encoding, status = o.Dst, o.result
	}
	e.recycle(o)
	e.unlock()
	return encoding, status, e.announced(err)
}

// takesValue reports whether a message is a value of the type that a receive expects.
func (o *op) takesValue(sent call.Envelope) bool {
	return o.Envelope.IsSameValue(sent) && sent.Count <= codec.MaxSize
}

// makeRoom gives a receive the buffer for a value, and returns its length. A long value
// that is still with its sender gets none yet, and is left to clearOnceAllocated.
func (o *op) makeRoom(h *transport.Header) int {
	if h.Kind != link.ReadyToSend || h.Total <= maxRoomUnderLock {
		o.Dst = make([]byte, h.Total)
	}
	return len(o.Dst)
}

// clearOnceAllocated makes a value's buffer without the lock, and then asks for its payload.
// The receive may fail meanwhile, and its op be reused, but then the peer has forgotten it.
func (p *peer) clearOnceAllocated(o *op, number uint32) {
	if p.allocating == nil {
		p.allocating = make(map[uint32]*op)
	}
	p.allocating[number] = o
	e, size := o.e, o.result.Count
	e.workers.Go(func() {
		room := make([]byte, size)
		e.mu.Lock()
		defer e.unlock()
		if p.allocating[number] != nil && !p.group.halted {
			delete(p.allocating, number)
			o.Dst, o.data = room, room
			p.clearToSend(o, number)
		}
	})
}

// describeRoom returns what a receive can take, as a phrase.
func (o *op) describeRoom() string {
	if o.Encoded {
		return "a value of type " + o.Detail
	}
	return o.Envelope.Describe()
}
