package shm

import (
	"cmp"
	"encoding/binary"
	"errors"
	"net"
	"sync"
	"sync/atomic"

	"github.com/lbcomm/lbcomm/engine/internal/sys"
)

// Open sets up a link with the rank at the other end of conn, which calls Open
// too; one of the two is the dialler. conn is a Unix socket, or a pipe within
// the process. Open takes it over, unless it fails.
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
	host := s.hostMeeting
	if !dialler {
		host = s.attendMeeting
	}
	seg, peer, err := host(conn)
	if err != nil {
		return nil, err
	}
	_ = conn.Close()
	l := s.newLink(seg, dialler)
	l.borrowed.open = peer.share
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

func (s *Sender) openMapped(conn *net.UnixConn, dialler bool) (*Link, error) {
	mine, err := s.share()
	if err != nil {
		return nil, err
	}
	defer mine.Close()
	if err := mine.Send(conn); err != nil {
		return nil, err
	}
	theirs, err := sys.ReceiveMemory(conn)
	if err != nil {
		return nil, err
	}
	rings, ringsErr := meetInRings(conn, dialler)
	peerPool, poolErr := theirs.Map(0, poolSize, false)
	if err := cmp.Or(ringsErr, poolErr); err != nil {
		sys.Unmap(rings)
		sys.Unmap(peerPool)
		theirs.Close()
		return nil, err
	}

	l := s.newLink(segmentAt(rings), dialler)
	l.pool, l.peerSlots, l.borrowed.memory = s.mapped, slotsAt(peerPool), theirs

	// The socket stays as the doorbell, and its end tells of the peer's death.
	// A peer rings once for each sleep, so a write never finds it full.
	knock, listening := []byte{0}, make(chan struct{})
	l.wakePeer = func() { _, _ = conn.Write(knock) }
	go func() {
		defer close(listening)
		for knocks := make([]byte, 16); !l.peerDied.Load(); s.wake() {
			_, err := conn.Read(knocks)
			l.peerDied.Store(err != nil)
		}
	}()
	l.release = func() {
		_ = conn.Close()
		<-listening
		sys.Unmap(rings)
		sys.Unmap(peerPool)
	}
	return l, nil
}

// meetInRings maps a link's segment, which the dialler makes.
func meetInRings(conn *net.UnixConn, dialler bool) ([]byte, error) {
	var memory *sys.Memory
	var err error
	if dialler {
		memory, err = sys.NewMemory(segmentSize)
	} else {
		memory, err = sys.ReceiveMemory(conn)
	}
	if err != nil {
		return nil, err
	}
	defer memory.Close()
	if dialler {
		if err := memory.Send(conn); err != nil {
			return nil, err
		}
	}
	return memory.Map(0, segmentSize, true)
}
