package tcp

import (
	"bytes"
	"crypto/tls"
	"math"
	"net"
	"sync"
	"time"

	"github.com/lbcomm/lbcomm/internal/core/link/transport"
	"github.com/lbcomm/lbcomm/internal/sys"
)

const (
	// pumpLimit bounds each of a pump's queues.
	pumpLimit = 2 * transport.MaxPayload
	// pumpChunk is the most that it reads or writes at once.
	pumpChunk = 64 << 10
)

// A pump is a stream over a connection that can only block: TLS, or any on a
// system without bare sockets. Two goroutines move the bytes.
type pump struct {
	conn    net.Conn
	wake    func()
	workers sync.WaitGroup

	mu                sync.Mutex // guards all below
	changed           sync.Cond
	in, out           bytes.Buffer
	writing           int // bytes that have left out, and that the connection has not taken
	readErr, writeErr error
	armed             bool
	ending, closed    bool
}

func newPump(conn net.Conn, wake func()) *pump {
	p := &pump{conn: conn, wake: wake}
	p.changed.L = &p.mu
	p.workers.Go(p.receive)
	p.workers.Go(p.transmit)
	return p
}

func (p *pump) receive() {
	chunk := make([]byte, pumpChunk)
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.readErr == nil && !p.closed {
		if p.in.Len() >= pumpLimit {
			p.changed.Wait()
			continue
		}
		p.mu.Unlock()
		n, err := p.conn.Read(chunk)
		p.mu.Lock()
		p.in.Write(chunk[:n])
		p.readErr = err
		p.notifyLocked()
	}
}

func (p *pump) transmit() {
	var sending bytes.Buffer
	p.mu.Lock()
	for p.writeErr == nil && !p.closed && (p.out.Len() > 0 || !p.ending) {
		if p.out.Len() == 0 {
			p.changed.Wait()
			continue
		}
		sending, p.out = p.out, sending
		p.notifyLocked()
		for p.writing = sending.Len(); p.writing > 0 && p.writeErr == nil; {
			p.mu.Unlock()
			n, err := p.conn.Write(sending.Next(pumpChunk))
			p.mu.Lock()
			p.writing, p.writeErr = p.writing-n, err
		}
		p.changed.Broadcast()
	}
	p.notifyLocked()
	p.mu.Unlock()
	if half, ok := p.conn.(interface{ CloseWrite() error }); ok {
		_ = half.CloseWrite()
	}
}

func (p *pump) notifyLocked() {
	if p.armed {
		p.armed = false
		p.wake()
	}
}

func (p *pump) Read(b []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.in.Len() == 0 {
		return 0, p.readErr
	}
	if p.in.Len() >= pumpLimit {
		p.changed.Broadcast()
	}
	return p.in.Read(b)
}

func (p *pump) Write(head, body []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.writeErr != nil || p.out.Len() >= pumpLimit {
		return 0, p.writeErr
	}
	p.out.Write(head)
	p.out.Write(body)
	p.changed.Broadcast()
	return len(head) + len(body), nil
}

func (p *pump) Arm(bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.armed = true
	if p.in.Len() > 0 {
		p.notifyLocked()
	}
}

// Backlog errs on the high side: the system's queue holds TLS records, and only
// Linux tells what is in it.
func (p *pump) Backlog() (unsent, unacknowledged int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	queued := p.out.Len() + p.writing
	unsent, unacknowledged, err := sys.Backlog(p.bare())
	if err != nil {
		return queued, math.MaxInt
	}
	return queued + unsent, queued + unacknowledged
}

// bare returns the connection without its TLS.
func (p *pump) bare() net.Conn {
	if secure, ok := p.conn.(*tls.Conn); ok {
		return secure.NetConn()
	}
	return p.conn
}

// Shutdown cannot count on seeing acknowledgements, so it waits for the peer to close in turn.
func (p *pump) Shutdown() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.ending = true
	p.changed.Broadcast()
	return p.readErr != nil && p.out.Len() == 0 || p.writeErr != nil
}

// StopWriting waits for a write under way to be counted. The peer may have had its bytes, and closed, before that.
func (p *pump) StopWriting() {
	if p.bare().SetWriteDeadline(time.Now()) != nil {
		return // the connection is closed
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.writing > 0 && p.writeErr == nil {
		p.changed.Wait()
	}
}

func (p *pump) Close() {
	p.mu.Lock()
	p.closed = true
	p.changed.Broadcast()
	p.mu.Unlock()
	_ = p.bare().Close() // TLS would first write its farewell, which a frozen peer could hold up
	p.workers.Wait()
}
