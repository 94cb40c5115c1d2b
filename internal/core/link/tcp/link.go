// Package tcp links ranks through a byte stream. The rank that waits reads and
// writes the socket itself, straight from and to its buffers where it can.
package tcp

import (
	"encoding/binary"

	"github.com/lbcomm/lbcomm/internal/core/link/transport"
)

// readAhead is how much one read takes when the next frame's length is unknown.
// A small frame then costs one system call. After a large one, which is likely to be
// followed by more, only a header is read, so that none of them is copied twice.
const readAhead = 32<<10 + transport.HeaderSize

// joinedSize is the most payload that is copied behind its header, which costs less
// than having the kernel gather the two.
const joinedSize = 1024

// Frames with up to coalescedPayload bytes are copied behind one another when more follow, until
// there are coalescedBytes. A system call costs as much as copying far more than that.
const coalescedPayload, coalescedBytes = 16 << 10, 60 << 10

// A stream is a connection that never blocks.
type stream interface {
	// Read and Write move what they can, which may be nothing.
	Read(b []byte) (int, error)
	Write(head, body []byte) (int, error)
	// Arm asks for a wake-up when the stream is readable, or writable if room.
	Arm(room bool)
	// Backlog returns how many of the bytes that Write took have not been sent, and
	// how many the peer is not known to have, those included.
	Backlog() (unsent, unacknowledged int)
	Shutdown() bool
	// StopWriting makes the next answer of Backlog final.
	StopWriting()
	Close()
}

// Link is a transport.Link over a stream.
type Link struct {
	stream stream

	head       [transport.HeaderSize + joinedSize]byte
	spill      []byte // backs unsent
	unsent     []byte // output that the stream had no room for, or has not been given
	coalescing bool   // unsent starts at spill, and takes more frames
	broken     bool   // a write failed; the reading side will find out why

	// Positions in the output: how far Send has come, and the stream.
	accepted, written uint64
	// The last answer of Progress, which stands once the link has closed.
	sent, acknowledged uint64
	closed             bool

	buffer     []byte
	start, end int // buffer[start:end] has been read from the stream but not used
	header     transport.Header
	peeked     bool
	taken      int // bytes of the payload that ReadInto has moved
	skip       int // bytes of a discarded frame that are still to arrive
	err        error
}

func newLink(s stream) *Link { return &Link{stream: s, buffer: make([]byte, readAhead)} }

func encode(b *[transport.HeaderSize]byte, h *transport.Header) {
	order := binary.LittleEndian
	order.PutUint32(b[0:], h.Len)
	b[4], b[5], b[6] = h.Kind, h.Type, h.Flags
	order.PutUint32(b[8:], h.Context)
	order.PutUint32(b[12:], h.Ack)
	order.PutUint32(b[16:], h.Seq)
	order.PutUint32(b[20:], h.Sig)
	order.PutUint64(b[24:], h.Total)
}

func decode(b *[transport.HeaderSize]byte) transport.Header {
	order := binary.LittleEndian
	return transport.Header{
		Len: order.Uint32(b[0:]), Kind: b[4], Type: b[5], Flags: b[6],
		Context: order.Uint32(b[8:]), Ack: order.Uint32(b[12:]), Seq: order.Uint32(b[16:]),
		Sig: order.Uint32(b[20:]), Total: order.Uint64(b[24:]),
	}
}

// Send implements transport.Link. It copies what the stream has no room for,
// since the caller's buffer may be gone before the stream has.
func (l *Link) Send(f *transport.Frame) bool {
	encode((*[transport.HeaderSize]byte)(l.head[:]), &f.Header)
	head, body := l.head[:transport.HeaderSize], f.Payload
	if (f.More || l.coalescing) && l.coalesce(head, body) {
		return true
	}
	if !l.Flush() || l.broken {
		return false
	}
	if len(body) <= joinedSize {
		head, body = append(head, body...), nil
	}
	n, err := l.stream.Write(head, body)
	if err != nil {
		l.broken = true
		return false
	}
	l.accepted, l.written = l.accepted+uint64(len(head)+len(body)), l.written+uint64(n)
	if n < len(head)+len(body) {
		l.spill = append(l.spill[:0], head[min(n, len(head)):]...)
		l.spill = append(l.spill, body[max(n-len(head), 0):]...)
		l.unsent = l.spill
	}
	return true
}

// coalesce adds a small frame to those that one write is to send, and reports whether it has.
func (l *Link) coalesce(head, body []byte) bool {
	if len(body) > coalescedPayload {
		return false
	}
	if !l.coalescing || len(l.unsent) >= coalescedBytes {
		if !l.Flush() || l.broken {
			return false
		}
		l.unsent, l.coalescing = l.spill[:0], true
	}
	l.unsent = append(append(l.unsent, head...), body...)
	l.spill = l.unsent
	l.accepted += uint64(len(head) + len(body))
	return true
}

// Flush implements transport.Link.
func (l *Link) Flush() bool {
	l.coalescing = false
	if len(l.unsent) > 0 {
		n, err := l.stream.Write(l.unsent, nil)
		l.unsent, l.written = l.unsent[n:], l.written+uint64(n)
		if err != nil {
			l.broken, l.unsent = true, nil
		}
	}
	return len(l.unsent) == 0
}

// Accepted returns how many bytes of frames Send has taken.
func (l *Link) Accepted() uint64 { return l.accepted }

// Progress returns how many of those are known to have been sent, and to have been
// acknowledged. It also works after Close.
func (l *Link) Progress() (sent, acknowledged uint64) {
	if !l.closed {
		unsent, unacknowledged := l.stream.Backlog()
		l.sent = max(l.sent, l.written-min(uint64(unsent), l.written))
		l.acknowledged = max(l.acknowledged, l.written-min(uint64(unacknowledged), l.written))
	}
	return l.sent, l.acknowledged
}

func (l *Link) read(b []byte) int {
	if l.err != nil {
		return 0
	}
	var n int
	n, l.err = l.stream.Read(b)
	return n
}

// fill reports whether need bytes are buffered and aligned, reading up to want.
func (l *Link) fill(need, want int) bool {
	if l.start == l.end {
		l.start, l.end = 0, 0
	}
	short := l.end-l.start < need
	if l.start%8 != 0 || short && l.start+want > len(l.buffer) {
		unused := l.buffer[l.start:l.end]
		if want > len(l.buffer) {
			l.buffer = make([]byte, transport.HeaderSize+transport.MaxPayload)
		}
		l.start, l.end = 0, copy(l.buffer, unused)
	}
	if short {
		l.end += l.read(l.buffer[l.end : l.start+want])
	}
	return l.end-l.start >= need
}

// Peek implements transport.Link.
func (l *Link) Peek() *transport.Header {
	if l.peeked {
		return &l.header
	}
	for l.skip > 0 {
		if !l.fill(1, readAhead) {
			return nil
		}
		n := min(l.skip, l.end-l.start)
		l.start, l.skip = l.start+n, l.skip-n
	}
	want := readAhead
	if l.header.Len > readAhead {
		want = transport.HeaderSize
	}
	if l.end-l.start < transport.HeaderSize && !l.fill(transport.HeaderSize, want) {
		return nil
	}
	l.header = decode((*[transport.HeaderSize]byte)(l.buffer[l.start:]))
	if err := l.header.Check(); err != nil {
		l.err = err
		return nil
	}
	l.start += transport.HeaderSize
	l.peeked = true
	return &l.header
}

// Payload implements transport.Link.
func (l *Link) Payload() ([]byte, bool) {
	n := int(l.header.Len)
	if !l.fill(n, n) {
		return nil, false
	}
	return l.buffer[l.start : l.start+n], true
}

// ReadInto implements transport.Link.
func (l *Link) ReadInto(dst []byte) bool {
	n := copy(dst[l.taken:], l.buffer[l.start:l.end])
	l.start, l.taken = l.start+n, l.taken+n
	if l.taken < len(dst) {
		l.taken += l.read(dst[l.taken:])
	}
	return l.taken == len(dst)
}

// Next implements transport.Link.
func (l *Link) Next() {
	rest := int(l.header.Len) - l.taken
	n := min(rest, l.end-l.start)
	l.start, l.skip = l.start+n, rest-n
	l.peeked, l.taken = false, 0
}

// Arm implements transport.Link.
func (l *Link) Arm() { l.stream.Arm(len(l.unsent) > 0) }

// Err implements transport.Link.
func (l *Link) Err() error { return l.err }

// Shutdown implements transport.Link.
func (l *Link) Shutdown() bool { return l.Flush() && (l.broken || l.stream.Shutdown()) }

// Close implements transport.Link.
func (l *Link) Close() {
	l.stream.StopWriting()
	l.Progress()
	l.closed = true
	l.stream.Close()
}
