package link

import (
	"errors"

	"github.com/lbcomm/lbcomm/internal/core/link/transport"
	"github.com/lbcomm/lbcomm/internal/core/schedule"
)

const (
	// frameCost is the credit that a frame takes beyond its payload.
	frameCost = 128
	// WindowSize bounds what the receiver of one Window may have to hold. Credit
	// returns by halves, so a sender always has the frames that plans count on.
	WindowSize = 2 * schedule.Buffered * (transport.MaxPayload + frameCost)
)

// A Window is the credit of one kind of traffic on a Channel, in both directions.
// The counts are cumulative, and wrap.
type Window struct {
	sent, acked    uint32
	consumed, told uint32
	held           uint32 // the cost of the frames that this rank has set aside
}

func cost(payload int) uint32 { return uint32(payload + frameCost) }

// Admits reports whether there is credit to send a payload.
func (w *Window) Admits(payload int) bool { return w.sent-w.acked+cost(payload) <= WindowSize }

// AwaitCredit looks on the link for returned credit, and reports whether w then admits
// a payload. That may send frames, so it precedes NewFrame.
func (c *Channel) AwaitCredit(w *Window, payload int) bool {
	c.Link.dispatchFrames()
	return w.Admits(payload) && !c.stopped
}

// ErrNoCredit is the fault of a peer that sends more than a Window holds.
var ErrNoCredit = errors.New("more frames than its credit allows")

// CanHold reports whether the peer had the credit for a frame that is to be set aside.
func (w *Window) CanHold(payload int) bool { return w.held+cost(payload) <= WindowSize }

// Hold notes a frame that has been set aside. Its credit returns with Release.
func (w *Window) Hold(payload int) { w.held += cost(payload) }

// Release ends a frame that was set aside.
func (c *Channel) Release(w *Window, payload int) {
	w.held -= cost(payload)
	c.Link.table.activity++
	c.ReturnCredit(w, payload)
}

// ReturnCredit notes a frame that has been used. Credit mostly returns in the Ack of a
// frame that goes the other way; if none has for half a window, it gets a frame of its own.
func (c *Channel) ReturnCredit(w *Window, payload int) {
	w.consumed += cost(payload)
	if w.consumed-w.told >= WindowSize/2 {
		c.returnCreditNow()
	}
}

func (c *Channel) returnCreditNow() {
	if c.creditDue || c.sendCredit() {
		return
	}
	t := c.Link.table
	c.creditDue, t.creditDue = true, append(t.creditDue, c)
}

func (c *Channel) sendCredit() bool {
	f := c.NewFrame(credit, nil)
	f.Ack, f.Seq = c.Steps.consumed, c.Messages.consumed
	if !c.Send(nil) {
		return false
	}
	c.Steps.told, c.Messages.told = c.Steps.consumed, c.Messages.consumed
	return true
}
