package fakegpu

import (
	"fmt"
	"runtime"

	"github.com/lbcomm/lbcomm/internal/gpu/driver"
)

// work reports false if it cannot end yet.
type work func() (done bool)

type stream struct {
	pending   []work
	finished  int
	capturing bool
	nccl      *ncclComm // the last to queue a kernel
}

// mark is a place in a stream.
type mark struct {
	stream *stream
	at     int
}

// reached runs at most one piece of work on the way to k.
func (k *mark) reached() bool {
	s := k.stream
	if s == nil || s.finished >= k.at {
		return true
	}
	if s.pending[0]() {
		s.pending, s.finished = s.pending[1:], s.finished+1
	}
	return false
}

// advance is reached, unless the machine is paused.
func (m *Machine) advance(k *mark) bool {
	if m.paused {
		return k.stream == nil || k.stream.finished >= k.at
	}
	return k.reached()
}

// Capture begins or ends a graph capture on a stream.
func (m *Machine) Capture(s driver.Stream, on bool) {
	c := m.ownerOf(s)
	defer m.lock()()
	c.streams[s].capturing = on
}

func (c *context) Capturing(s driver.Stream) (bool, error) {
	if err := c.CheckStream(s); err != nil {
		return false, err
	}
	defer c.lock()()
	return c.streams[s].capturing, nil
}

// disturb is for what destroys a capture on s.
func (c *context) disturb(s driver.Stream) {
	if c.streams[s].capturing {
		c.ruined = fmt.Errorf("the capture on stream %#x is destroyed", s)
	}
}

func (s *stream) end() *mark { return &mark{s, s.finished + len(s.pending)} }

func (c *context) queue(s driver.Stream, w work) error {
	defer c.lock()()
	st := c.streams[s]
	if st == nil {
		return fmt.Errorf("no stream %#x", s)
	}
	st.pending = append(st.pending, w)
	return c.ruined
}

func (c *context) queueFunc(s driver.Stream, f func()) error {
	return c.queue(s, func() bool { f(); return true })
}

// synchronize waits for all work so far.
func (c *context) synchronize() {
	defer c.lock()()
	var ends []*mark
	for _, s := range c.streams {
		ends = append(ends, s.end())
	}
	for _, k := range ends {
		for !c.advance(k) {
			c.mu.Unlock()
			runtime.Gosched()
			c.mu.Lock()
		}
	}
}

func (c *context) NewStream() (driver.Stream, error) {
	defer c.lock()()
	s := driver.Stream(c.create())
	c.streams[s] = new(stream)
	return s, nil
}

func (c *context) NewPriorityStream() (driver.Stream, error) { return c.NewStream() }

func (c *context) CheckStream(s driver.Stream) error {
	defer c.lock()()
	if c.streams[s] == nil {
		return fmt.Errorf("no stream %#x", s)
	}
	return nil
}

func (c *context) StreamDone(s driver.Stream) (bool, error) {
	if err := c.CheckStream(s); err != nil {
		return false, err
	}
	if c.BlockingQueries {
		c.awaitAbort(s)
	}
	runtime.Gosched() // the work may be waiting for a rank that needs this core
	defer c.lock()()
	c.disturb(s)
	done := c.advance(c.streams[s].end())
	return done, c.ruined
}

func (c *context) awaitAbort(s driver.Stream) {
	c.mu.Lock()
	n := c.streams[s].nccl
	c.mu.Unlock()
	if n != nil {
		_ = n.block() // it always says that n was aborted
	}
}

func (c *context) CloseStream(s driver.Stream) error {
	defer c.lock()()
	delete(c.streams, s)
	c.counts.Live--
	return nil
}

func (c *context) NewEvent() (driver.Event, error) {
	defer c.lock()()
	e := driver.Event(c.create())
	c.events[e] = new(mark)
	return e, nil
}

func (c *context) Record(e driver.Event, s driver.Stream) error {
	defer c.lock()()
	c.disturb(s)
	c.events[e] = c.streams[s].end()
	return c.ruined
}

func (c *context) EventDone(e driver.Event) (bool, error) {
	defer c.lock()()
	done := c.advance(c.events[e])
	return done, c.ruined
}

func (c *context) WaitEvent(s driver.Stream, e driver.Event) error {
	c.mu.Lock()
	k := c.events[e]
	c.mu.Unlock()
	return c.queue(s, k.reached)
}

func (c *context) CloseEvent(driver.Event) error { return c.destroy() }

func (c *context) Upload(dst driver.Ptr, src []byte, s driver.Stream) error {
	return c.queueFunc(s, func() { c.counts.BytesUploaded += copy(c.bytes(dst, len(src)), src) })
}

func (c *context) Download(dst []byte, src driver.Ptr, s driver.Stream) error {
	return c.queueFunc(s, func() { c.counts.BytesDownloaded += copy(dst, c.bytes(src, len(dst))) })
}

func (c *context) Copy(dst, src driver.Ptr, bytes int, s driver.Stream) error {
	return c.queueFunc(s, func() { copy(c.bytes(dst, bytes), c.bytes(src, bytes)) })
}

func (c *context) Zero(dst driver.Ptr, bytes int, s driver.Stream) error {
	return c.queueFunc(s, func() { clear(c.bytes(dst, bytes)) })
}
