package fakegpu

import (
	"fmt"
	"runtime"

	"github.com/lbcomm/lbcomm/internal/gpu/cudriver"
)

// work reports false if it cannot end yet.
type work func() (done bool)

type stream struct {
	pending  []work
	finished int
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

func (s *stream) end() *mark { return &mark{s, s.finished + len(s.pending)} }

func (c *context) queue(s cudriver.Stream, w work) error {
	defer c.lock()()
	st := c.streams[s]
	if st == nil {
		return fmt.Errorf("no stream %#x", s)
	}
	st.pending = append(st.pending, w)
	return c.ruined
}

func (c *context) queueFunc(s cudriver.Stream, f func()) error {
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
		for !k.reached() {
			c.mu.Unlock()
			runtime.Gosched()
			c.mu.Lock()
		}
	}
}

func (c *context) NewStream() (cudriver.Stream, error) {
	defer c.lock()()
	s := cudriver.Stream(c.create())
	c.streams[s] = new(stream)
	return s, nil
}

func (c *context) CheckStream(s cudriver.Stream) error {
	defer c.lock()()
	if c.streams[s] == nil {
		return fmt.Errorf("no stream %#x", s)
	}
	return nil
}

func (c *context) StreamDone(s cudriver.Stream) (bool, error) {
	if err := c.CheckStream(s); err != nil {
		return false, err
	}
	runtime.Gosched() // the work may be waiting for a rank that needs this core
	defer c.lock()()
	done := c.streams[s].end().reached()
	return done, c.ruined
}

func (c *context) CloseStream(s cudriver.Stream) error {
	defer c.lock()()
	delete(c.streams, s)
	c.counts.Live--
	return nil
}

func (c *context) NewEvent() (cudriver.Event, error) {
	defer c.lock()()
	e := cudriver.Event(c.create())
	c.events[e] = new(mark)
	return e, nil
}

func (c *context) Record(e cudriver.Event, s cudriver.Stream) error {
	defer c.lock()()
	c.events[e] = c.streams[s].end()
	return c.ruined
}

func (c *context) EventDone(e cudriver.Event) (bool, error) {
	defer c.lock()()
	done := c.events[e].reached()
	return done, c.ruined
}

func (c *context) WaitEvent(s cudriver.Stream, e cudriver.Event) error {
	c.mu.Lock()
	k := c.events[e]
	c.mu.Unlock()
	return c.queue(s, k.reached)
}

func (c *context) CloseEvent(cudriver.Event) error { return c.destroy() }

func (c *context) Upload(dst cudriver.Ptr, src []byte, s cudriver.Stream) error {
	return c.queueFunc(s, func() { c.counts.BytesUploaded += copy(c.bytes(dst, len(src)), src) })
}

func (c *context) Download(dst []byte, src cudriver.Ptr, s cudriver.Stream) error {
	return c.queueFunc(s, func() { c.counts.BytesDownloaded += copy(dst, c.bytes(src, len(dst))) })
}

func (c *context) Copy(dst, src cudriver.Ptr, bytes int, s cudriver.Stream) error {
	return c.queueFunc(s, func() { copy(c.bytes(dst, bytes), c.bytes(src, bytes)) })
}

func (c *context) Zero(dst cudriver.Ptr, bytes int, s cudriver.Stream) error {
	return c.queueFunc(s, func() { clear(c.bytes(dst, bytes)) })
}
