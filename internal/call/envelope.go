package call

import (
	"fmt"

	"github.com/lbcomm/lbcomm/internal/elem"
)

// An Envelope is what a message says of its payload, and a receive of its room.
type Envelope struct {
	Count uint64
	// Columns is 0 for a slice, and otherwise one more than a matrix's columns. For an
	// encoded value it is a hash of the type, and never 0.
	Columns uint32
	Type    elem.Type
	Flags   uint8
}

// The Flags of an Envelope.
const (
	LibraryFlag uint8 = 1 << iota // the tag is in the library's own space
	deviceFlag                    // Count is of device memory, and the payload describes that
	encodedFlag                   // the payload is the encoding of a Go value
)

func (v *Valid) envelope() Envelope {
	e := Envelope{Count: uint64(v.Count), Type: v.Type}
	if v.Shape.Matrix {
		e.Columns = uint32(v.Shape.Cols) + 1
	}
	if v.Library {
		e.Flags |= LibraryFlag
	}
	if v.Device {
		e.Flags |= deviceFlag
	}
	if v.Encoded {
		e.Flags |= encodedFlag
		e.Columns = max(1, uint32(MixString(0, v.Detail)))
	}
	return e
}

// Holds reports whether a receive with this Envelope can take a message. A slice
// may have room to spare, and a matrix must be filled in its own shape.
func (e *Envelope) Holds(message Envelope) bool {
	if message.Type != e.Type || message.Flags != e.Flags {
		return false
	}
	if e.Columns == 0 {
		return message.Count <= e.Count
	}
	return message.Count == e.Count && (message.Columns == 0 || message.Columns == e.Columns)
}

// IsSameValue reports whether both envelopes are of encoded values, and those of one type.
func (e *Envelope) IsSameValue(message Envelope) bool {
	message.Count = e.Count
	return e.Flags&encodedFlag != 0 && message == *e
}

// Describe returns the payload as a phrase, such as "a 2×3 float32 matrix".
func (e *Envelope) Describe() string {
	if e.Flags&encodedFlag != 0 {
		return fmt.Sprintf("a value whose type has the checksum %08x", e.Columns)
	}
	text := fmt.Sprintf("%d %v", e.Count, e.Type)
	if cols := uint64(e.Columns) - 1; e.Columns > 1 {
		text = fmt.Sprintf("a %d×%d %v matrix", e.Count/cols, cols, e.Type)
	}
	if e.Flags&deviceFlag != 0 {
		text += " in device memory"
	}
	return text
}
