package shm

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"

	"github.com/lbcomm/lbcomm/internal/sys"
)

// Two processes set up a link in two exchanges. Each passes its memory, and the
// dialler the segment too; then each says whether it has mapped all that it needs.
// One that fails keeps to this order, so that both come to the same outcome.

// What an end says of its mappings.
const (
	notMapped byte = iota
	allMapped
)

var (
	errNotPassed = errors.New("the peer has none to share, or the limit on open files is reached")
	errNotMapped = errors.New("the peer could not map it")
)

// mappings is what a link between processes holds.
type mappings struct {
	segment, peerPool []byte
	peerMemory        *sys.Memory
}

func (m *mappings) unmap() {
	sys.Unmap(m.segment)
	sys.Unmap(m.peerPool)
}

func (s *Sender) openMapped(conn *net.UnixConn, dialler bool) (*Link, error) {
	var m mappings
	if err := s.exchangeMemory(conn, dialler, &m); err != nil {
		m.unmap()
		if m.peerMemory != nil {
			m.peerMemory.Close()
		}
		return nil, err
	}
	l := s.newLink(segmentAt(m.segment), dialler)
	l.pool, l.peerSlots, l.peerMemory.memory = s.mapped, slotsAt(m.peerPool), m.peerMemory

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
		m.unmap()
	}
	return l, nil
}

// exchangeMemory fills m, as far as it gets.
func (s *Sender) exchangeMemory(conn *net.UnixConn, dialler bool, m *mappings) error {
	obstacle := s.passMemory(conn, dialler, m)
	if obstacle != nil {
		if err := sys.SendMemory(conn); err != nil {
			return err
		}
	}
	passed, err := sys.ReceiveMemory(conn, 2)
	if err != nil {
		return err
	}
	obstacle = cmp.Or(obstacle, m.mapPassed(passed))

	outcome := []byte{allMapped}
	if obstacle != nil {
		outcome[0] = notMapped
	}
	if _, err := conn.Write(outcome); err != nil {
		return err
	}
	if _, err := io.ReadFull(conn, outcome); err != nil {
		return err
	}
	if obstacle != nil || outcome[0] != allMapped {
		return fmt.Errorf("%w: %w", ErrUnavailable, cmp.Or(obstacle, errNotMapped))
	}
	return nil
}

// passMemory sends this end's part. If it fails, it has sent nothing.
func (s *Sender) passMemory(conn *net.UnixConn, dialler bool, m *mappings) error {
	mine, err := s.share()
	if err != nil {
		return err
	}
	defer mine.Close()
	if !dialler {
		return sys.SendMemory(conn, mine)
	}
	segment, err := sys.NewMemory(segmentSize)
	if err != nil {
		return err
	}
	defer segment.Close()
	if m.segment, err = segment.Map(0, segmentSize, true); err != nil {
		return err
	}
	return sys.SendMemory(conn, mine, segment)
}

// mapPassed takes over what the peer's passMemory sent.
func (m *mappings) mapPassed(passed []*sys.Memory) (err error) {
	if len(passed) == 0 {
		return errNotPassed
	}
	m.peerMemory = passed[0]
	for _, segment := range passed[1:] {
		if m.segment == nil {
			m.segment, err = segment.Map(0, segmentSize, true)
		}
		segment.Close()
	}
	if m.segment == nil {
		return cmp.Or(err, errNotPassed)
	}
	m.peerPool, err = m.peerMemory.Map(0, poolSize, false)
	return err
}
