// Package transport defines the link between two ranks: an ordered, reliable
// stream of bounded frames that never blocks. A link knows nothing of
// communicators; all of them share it.
package transport

import "fmt"

// MaxPayload is the most bytes in one frame.
const MaxPayload = 316 << 10

// HeaderSize is the bytes of a Header, in memory and on the wire.
const HeaderSize = 32

// Header starts a frame. Links read Len and carry the rest.
type Header struct {
	Len     uint32
	Kind    uint8
	Type    uint8
	Flags   uint8
	_       uint8
	Context uint32
	Ack     uint32
	Seq     uint32
	Sig     uint32
	Total   uint64
}

// Check refuses a header whose payload no link would have sent.
func (h *Header) Check() error {
	if h.Len > MaxPayload {
		return fmt.Errorf("a frame of %d bytes arrived, and the limit is %d", h.Len, MaxPayload)
	}
	return nil
}

// Frame is a frame to send.
type Frame struct {
	Header
	Payload []byte
	// Content is equal in consecutive frames with the same payload, which a
	// transport may then stage once for all their receivers. It is never zero.
	Content uint64
	Hints
}

// Hints let a transport choose how a payload travels.
type Hints struct {
	// Shared means that several peers get this payload.
	Shared bool
	// ZeroCopy means that the payload stays as it is until the receiver is done
	// with it, so a transport that can may let the receiver read it where it is.
	ZeroCopy bool
	// Cold means that the payload is in memory, and not in the sender's cache.
	Cold bool
	// More means that another frame or a Flush follows at once, so a transport may
	// hold this one back and send several together.
	More bool
}

// Link is one end of a link. One goroutine uses it at a time.
type Link interface {
	// Send takes the whole frame, or reports that there is no room for it now.
	Send(f *Frame) bool
	// Flush passes on what Send had to hold back, and reports whether all is out.
	Flush() bool

	// Peek returns the header of the oldest frame, or nil if none has arrived.
	// It is the same frame until Next.
	Peek() *Header
	// Payload returns that frame's payload, aligned to 8 bytes and valid until
	// Next, once all of it has arrived.
	Payload() ([]byte, bool)
	// ReadInto moves the payload into dst, which has its length, and reports
	// whether all is there. Until then, only ReadInto with the same dst or Next
	// may follow.
	ReadInto(dst []byte) bool
	// Next discards the oldest frame, read or not.
	Next()

	// Arm asks for one wake-up when a frame arrives or the link ends, or when a
	// refused Send or Flush could succeed. The caller looks again before it sleeps.
	Arm()
	// Err is set once Peek or a read has found that nothing more will arrive.
	Err() error

	// Shutdown ends sending, and reports whether closing now would lose nothing.
	// It is repeated until it does.
	Shutdown() bool
	// Close releases the link.
	Close()
}
