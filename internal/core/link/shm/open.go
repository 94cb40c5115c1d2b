package shm

import (
	"encoding/binary"
	"errors"
	"net"
	"sync"
	"sync/atomic"
)

// ErrUnavailable means that the two ranks are in touch, but that the system lets one
// of them make, pass or map no shared memory.
var ErrUnavailable = errors.New("no shared memory")

// Open sets up a link with the rank at the other end of conn, which calls Open
// too; one of the two is the dialler. conn is a Unix socket, or a pipe within
// the process. Open takes it over, unless it fails. It fails with ErrUnavailable at
// both ends or at neither.
func (s *Sender) Open(conn net.Conn, dialler bool) (*Link, error) {
	if socket, ok := conn.(*net.UnixConn); ok {
		return s.openMapped(socket, dialler)
	}
	return s.openOnHeap(conn, dialler)
}

func (s *Sender) newLink(seg *segment, dialler bool) *Link {
	if dialler {
		return &Link{out: &seg[0], in: &seg[1], sender: s}
	}
	return &Link{out: &seg[1], in: &seg[0], sender: s}
}

// A meeting is where two goroutine ranks exchange pointers, which a pipe cannot
// carry. The dialler fills it and sends its ticket; the other adds itself.
type meeting struct {
	segment           *segment
	dialler, acceptor *Sender
}

var (
	meetings   sync.Map // ticket → *meeting
	lastTicket atomic.Uint64
)

func (s *Sender) openOnHeap(conn net.Conn, dialler bool) (*Link, error) {
	meet := s.hostMeeting
	if !dialler {
		meet = s.attendMeeting
	}
	seg, peer, err := meet(conn)
	if err != nil {
		return nil, err
	}
	_ = conn.Close()
	l := s.newLink(seg, dialler)
	l.peerMemory.open = peer.share
	l.pool, l.peerSlots, l.wakePeer, l.release = s.heap, peer.heap.slots, peer.wake, func() {}
	return l, nil
}

func (s *Sender) hostMeeting(conn net.Conn) (*segment, *Sender, error) {
	m, ticket := &meeting{segment: new(segment), dialler: s}, lastTicket.Add(1)
	meetings.Store(ticket, m)
	defer meetings.Delete(ticket)
	if err := binary.Write(conn, binary.LittleEndian, ticket); err != nil {
		return nil, nil, err
	}
	if _, err := conn.Read(make([]byte, 1)); err != nil {
		return nil, nil, err
	}
	return m.segment, m.acceptor, nil
}

func (s *Sender) attendMeeting(conn net.Conn) (*segment, *Sender, error) {
	var ticket uint64
	if err := binary.Read(conn, binary.LittleEndian, &ticket); err != nil {
		return nil, nil, err
	}
	found, ok := meetings.Load(ticket)
	if !ok {
		return nil, nil, errors.New("the peer gave up connecting")
	}
	m := found.(*meeting)
	m.acceptor = s
	_, err := conn.Write([]byte{0})
	return m.segment, m.dialler, err
}
