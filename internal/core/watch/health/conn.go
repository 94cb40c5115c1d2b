package health

import (
	"crypto/tls"
	"errors"
	"net"
	"os"
	"slices"
	"syscall"
)

// A conn is a control connection, or one being dialled. Sending only queues, so
// a frozen peer holds up nobody.
type conn struct {
	peer    *peer
	net     net.Conn // nil while dialling
	queue   []*message
	writing bool // a goroutine is dialling, or emptying the queue
	stuck   bool // a Flush has timed out on that goroutine

	unanswered int // questions
	dropped    chan struct{}
}

func (c *conn) hasNews() bool {
	hasCause := func(c closure) bool { return c.Cause != nil }
	return slices.ContainsFunc(c.queue, func(m *message) bool {
		return len(m.Notices) > 0 || m.Question != nil && m.ID == 0 || m.Status != nil && slices.ContainsFunc(m.Status.Closed, hasCause)
	})
}

func (c *conn) close() {
	if secure, ok := c.net.(*tls.Conn); ok {
		_ = secure.NetConn().Close() // without TLS's close_notify, which can block
	} else if c.net != nil {
		_ = c.net.Close()
	}
}

// Accept takes over a connection that another rank's Monitor dialled.
func (m *Monitor) Accept(connection net.Conn, from int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	c := &conn{peer: m.peerLocked(from), net: connection, dropped: make(chan struct{})}
	if m.ctx.Err() != nil {
		c.close()
		return
	}
	c.peer.conns = append(c.peer.conns, c)
	m.workers.Go(func() { m.read(c) })
	m.greetLocked(c)
}

// greetLocked starts a connection with the latest news, which it has missed.
func (m *Monitor) greetLocked(c *conn) {
	greeting := &message{Notices: slices.Clone(m.latest)}
	for i, part := range m.status.snapshot() {
		if i > 0 {
			m.enqueueLocked(c, greeting)
			greeting = new(message)
		}
		greeting.Status = part
	}
	greeting.Leaving = m.leaving
	m.enqueueLocked(c, greeting)
}

func (m *Monitor) connsLocked(yield func(*conn) bool) {
	for _, p := range m.peers {
		for _, c := range p.conns {
			if !yield(c) {
				return
			}
		}
	}
}

func (m *Monitor) anyConnLocked(match func(*conn) bool) bool {
	for c := range m.connsLocked {
		if match(c) {
			return true
		}
	}
	return false
}

// connLocked returns a connection to p, which it starts to dial if need be.
func (m *Monitor) connLocked(p *peer) *conn {
	if len(p.conns) == 0 {
		p.conns = append(p.conns, &conn{peer: p, dropped: make(chan struct{})})
		m.greetLocked(p.conns[0])
	}
	return p.conns[0]
}

func (m *Monitor) enqueueLocked(c *conn, msg *message) {
	c.queue = append(c.queue, msg)
	if !c.writing && m.ctx.Err() == nil {
		c.writing = true
		m.workers.Go(func() { m.write(c) })
	}
}

func (m *Monitor) write(c *conn) {
	if c.net == nil && !m.connect(c) {
		return
	}
	for msg := m.dequeue(c); msg != nil; msg = m.dequeue(c) {
		_ = writeMessage(c.net, msg) // the reader finds out what became of the connection
	}
}

// dequeue returns the next message to write. With nil, the writer's work is over.
func (m *Monitor) dequeue(c *conn) *message {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(c.queue) == 0 {
		c.writing, c.stuck = false, false
		m.signalLocked()
		return nil
	}
	msg := c.queue[0]
	c.queue = c.queue[1:]
	return msg
}

func (m *Monitor) connect(c *conn) bool {
	connection, err := m.dial(m.ctx, c.peer.rank)
	if err != nil {
		m.drop(c, err)
		return false
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	c.net = connection
	if m.ctx.Err() != nil {
		c.close()
	}
	m.workers.Go(func() { m.read(c) })
	return true
}

func (m *Monitor) read(c *conn) {
	for {
		msg, err := readMessage(c.net)
		if err != nil {
			m.drop(c, err)
			return
		}
		for _, n := range msg.Notices {
			m.hear(n, c)
		}
		var answer Answer
		if msg.Question != nil {
			answer = m.handler.Answer(c.peer.rank, msg.Question)
		}

		m.mu.Lock()
		c.peer.greeted = true
		if msg.Status != nil {
			c.peer.status.merge(msg.Status)
		}
		switch {
		case msg.Leaving:
			c.peer.markGone(0)
			c.close()
		case msg.Question != nil:
			m.enqueueLocked(c, &message{ID: msg.ID, Answer: &answer})
		case msg.Answer != nil:
			c.unanswered--
			c.peer.noteAnswer()
			if m.asked[msg.ID] != nil {
				m.asked[msg.ID] <- msg.Answer
				delete(m.asked, msg.ID)
			}
		}
		m.signalLocked()
		m.mu.Unlock()
	}
}

// drop forgets a connection that has ended, or was refused, and once the peer
// has no other, decides whether it is lost.
func (m *Monitor) drop(c *conn, cause error) {
	m.mu.Lock()
	p := c.peer
	c.close()
	close(c.dropped)
	p.conns = slices.DeleteFunc(p.conns, func(other *conn) bool { return other == c })
	var lost *Loss
	switch {
	case len(p.conns) > 0 || p.isGone() || m.leaving:
	case os.IsTimeout(cause) || errors.Is(cause, syscall.EHOSTUNREACH) || errors.Is(cause, syscall.ENETUNREACH):
		p.greeted = false // the network is cut, which is only silence
	case p.greeted:
		lost = p.loss()
	case c.net == nil:
		p.markGone(newsDelay)
	}
	m.signalLocked()
	m.mu.Unlock()
	if lost != nil {
		m.hear(notice{Lost: lost}, nil)
	}
}
