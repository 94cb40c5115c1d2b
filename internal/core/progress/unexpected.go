package progress

import (
	"math/bits"
	"sync"

	"github.com/lbcomm/lbcomm/internal/core/link"
	"github.com/lbcomm/lbcomm/internal/core/link/transport"
	"github.com/lbcomm/lbcomm/internal/core/progress/match"
)

// An unexpected frame has been copied out of its link, because no call has asked for it yet.
type unexpected struct {
	transport.Header
	payload []byte
	from    *peer
	item    match.Item[unexpected] // of a message
	number  uint32                 // of a ReadyToSend
}

// spareFrames holds frames for reuse, by the sizeClass of their capacity.
var spareFrames [bits.UintSize]sync.Pool

func sizeClass(n int) int { return bits.Len(uint(max(n, 64) - 1)) }

func newUnexpected(from *peer, h *transport.Header, payload []byte) *unexpected {
	class := sizeClass(len(payload))
	u, _ := spareFrames[class].Get().(*unexpected)
	if u == nil {
		u = &unexpected{payload: make([]byte, 0, min(1<<class, transport.MaxPayload))}
		u.item.Value = u
	}
	u.Header, u.from, u.payload = *h, from, append(u.payload[:0], payload...)
	return u
}

func (u *unexpected) recycle() {
	u.from = nil
	if cap(u.payload) <= transport.MaxPayload {
		spareFrames[sizeClass(cap(u.payload))].Put(u)
	}
}

// setAside copies the oldest frame of p's link, which takes credit from w. It returns nil if
// not all of the frame has arrived, or the sender has revoked it. The rest is for link.Receiver.
func (p *peer) setAside(h *transport.Header, w *link.Window) (u *unexpected, more bool, err error) {
	if !w.CanHold(int(h.Len)) {
		return nil, false, link.ErrNoCredit
	}
	payload, whole := p.Payload()
	if !whole {
		return nil, false, nil
	}
	u = newUnexpected(p, h, payload)
	if !p.Consume(len(payload)) {
		return nil, true, nil
	}
	w.Hold(len(payload))
	return u, true, nil
}

// release ends a frame that setAside returned.
func (u *unexpected) release(w *link.Window) {
	from, size := u.from, len(u.payload)
	u.recycle()
	from.Release(w, size)
}
