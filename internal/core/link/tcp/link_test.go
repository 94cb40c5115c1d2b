package tcp

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math/rand/v2"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/internal/core/link/transport"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

// A trickle is a stream to itself that moves a random part of what it is asked to.
type trickle struct {
	bytes.Buffer
	random   *rand.Rand
	ended    bool
	writeErr error
}

func newTrickle(seed uint64) *trickle { return &trickle{random: rand.New(rand.NewPCG(seed, 0))} }

func (s *trickle) part(n int) int { return min(n, s.random.IntN(1<<s.random.IntN(20)+1)) }

func (s *trickle) Read(b []byte) (int, error) {
	if s.Len() == 0 && s.ended {
		return 0, io.EOF
	}
	return copy(b, s.Next(s.part(len(b)))), nil
}

func (s *trickle) Write(head, body []byte) (int, error) {
	if s.writeErr != nil {
		return 0, s.writeErr
	}
	n := s.part(len(head) + len(body))
	s.Buffer.Write(head[:min(n, len(head))])
	s.Buffer.Write(body[:max(n-len(head), 0)])
	return n, nil
}

func (s *trickle) Arm(bool)            {}
func (s *trickle) Backlog() (_, _ int) { return 0, 0 }
func (s *trickle) Shutdown() bool      { s.ended = true; return true }
func (s *trickle) StopWriting()        {}
func (s *trickle) Close()              {}

func randomFrames(seed uint64, count int) []transport.Frame {
	source := rand.NewChaCha8([32]byte{byte(seed)})
	random := rand.New(source)
	sizes := []int{0, 1, 7, 8, 33, readAhead - 2*transport.HeaderSize, readAhead - 1, readAhead, readAhead + 1, transport.MaxPayload}
	frames := make([]transport.Frame, count)
	for i := range frames {
		f := &frames[i]
		f.Payload = make([]byte, sizes[random.IntN(len(sizes))])
		_, _ = source.Read(f.Payload)
		f.Header = transport.Header{
			Len: uint32(len(f.Payload)), Kind: uint8(i), Type: uint8(i + 1), Flags: uint8(i + 2),
			Context: random.Uint32(), Ack: random.Uint32(), Seq: random.Uint32(), Sig: random.Uint32(), Total: random.Uint64(),
		}
	}
	return frames
}

// A reader takes a link's frames in every way that transport.Link allows, and
// compares them with those it expects.
type reader struct {
	link   *Link
	random *rand.Rand
	want   []transport.Frame
	dst    []byte // set once ReadInto has begun
}

// step makes one attempt at the oldest frame.
func (r *reader) step(t *testing.T) {
	h := r.link.Peek()
	if h == nil {
		return
	}
	if len(r.want) == 0 || *h != r.want[0].Header {
		t.Fatalf("the header %+v was not sent here", *h)
	}
	var payload []byte
	whole := false
	switch way := r.random.IntN(16); {
	case way == 0:
		r.next()
	case way < 8 && r.dst == nil:
		if payload, whole = r.link.Payload(); len(payload) > 0 && uintptr(unsafe.Pointer(&payload[0]))%8 != 0 {
			t.Fatal("the payload is not aligned")
		}
	default:
		if r.dst == nil {
			r.dst = make([]byte, h.Len)
		}
		payload, whole = r.dst, r.link.ReadInto(r.dst)
	}
	if whole {
		if len(payload) != int(h.Len) || !bytes.Equal(payload, r.want[0].Payload) {
			t.Fatalf("the payload of %+v is wrong", *h)
		}
		r.next()
	}
}

func (r *reader) next() {
	r.link.Next()
	r.want, r.dst = r.want[1:], nil
}

func TestFramesSurviveShortReadsAndWrites(t *testing.T) {
	for seed := range uint64(20) {
		s, frames := newTrickle(seed), randomFrames(seed, 100)
		l := newLink(s)
		r := reader{link: l, random: s.random, want: frames}
		for l.Err() == nil {
			if len(frames) == 0 {
				l.Shutdown()
			} else if f := (transport.Frame{Header: frames[0].Header, Payload: bytes.Clone(frames[0].Payload)}); l.Send(&f) {
				clear(f.Payload) // it is the caller's again
				frames = frames[1:]
			}
			r.step(t)
		}
		require.Empty(t, r.want, "seed %d", seed)
		require.ErrorIs(t, l.Err(), io.EOF)
	}
}

func TestLongFrameIsRefusedBeforeItsPayloadIsRead(t *testing.T) {
	s := newTrickle(1)
	s.Buffer.Write(binary.LittleEndian.AppendUint32(nil, transport.MaxPayload+1))
	s.Buffer.Write(make([]byte, transport.HeaderSize))
	s.ended = true
	l := newLink(s)
	for l.Err() == nil {
		require.Nil(t, l.Peek())
	}
	assert.EqualError(t, l.Err(), "a frame of 323585 bytes arrived, and the limit is 323584")
	assert.Len(t, l.buffer, readAhead)
}

func TestFailedWriteLeavesReadingAndClosingFree(t *testing.T) {
	s := newTrickle(1)
	l, f := newLink(s), transport.Frame{Header: transport.Header{Seq: 7}}
	for !l.Send(&f) {
	}
	for !l.Flush() {
	}
	s.writeErr = errors.New("broken pipe")
	assert.False(t, l.Send(&f))
	assert.True(t, l.Shutdown())
	for r := (reader{link: l, random: s.random, want: []transport.Frame{f}}); len(r.want) > 0; {
		r.step(t)
	}
	assert.NoError(t, l.Err())
}

// parse is the format, stated plainly. The last frame's payload may be cut short.
func parse(wire []byte) (frames []transport.Frame, tooLong bool) {
	for len(wire) >= transport.HeaderSize {
		var f transport.Frame
		_, _ = binary.Decode(wire, binary.LittleEndian, &f.Header)
		if f.Len > transport.MaxPayload {
			return frames, true
		}
		end := min(transport.HeaderSize+int(f.Len), len(wire))
		f.Payload, wire = wire[transport.HeaderSize:end], wire[end:]
		frames = append(frames, f)
	}
	return frames, false
}

// Whatever arrives, and in whatever pieces, a link yields just the frames that
// are there, in bounded memory. padding lets a short input hold long frames.
func FuzzFrames(f *testing.F) {
	for _, size := range []uint32{0, 5, readAhead, transport.MaxPayload, transport.MaxPayload + 1} {
		header, err := binary.Append(nil, binary.LittleEndian, transport.Header{Len: size, Kind: 1, Total: 3})
		require.NoError(f, err)
		f.Add(header, size, append(header, "hello"...), uint64(size))
	}
	f.Fuzz(func(t *testing.T, head []byte, padding uint32, tail []byte, seed uint64) {
		s := newTrickle(seed)
		s.Buffer.Write(head)
		s.Buffer.Write(bytes.Repeat([]byte{0xa5}, int(padding%(2*transport.MaxPayload))))
		s.Buffer.Write(tail)
		s.ended = true
		want, tooLong := parse(s.Bytes())
		r := reader{link: newLink(s), random: s.random, want: want}
		for r.link.Err() == nil {
			r.step(t)
		}
		if len(r.want) > 0 && len(r.want[0].Payload) == int(r.want[0].Len) {
			t.Fatalf("%d frames were lost: %v", len(r.want), r.link.Err())
		}
		require.Equal(t, tooLong, !errors.Is(r.link.Err(), io.EOF))
		require.LessOrEqual(t, len(r.link.buffer), transport.HeaderSize+transport.MaxPayload)
	})
}
