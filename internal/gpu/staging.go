package gpu

import (
	"cmp"
	"errors"
	"sync"

	"github.com/lbcomm/lbcomm/internal/gpu/driver"
)

// StagingSlots is how many chunks a staged call has under way: one is being downloaded,
// one exchanged, and one uploaded.
const StagingSlots = 3

// Staging is the pinned memory and the streams that one staged call needs.
type Staging struct {
	GPU      *Context
	Down, Up CopyQueue
	pinned   []byte
}

// A CopyQueue copies chunks in one direction.
type CopyQueue struct {
	Stream driver.Stream
	Slots  [StagingSlots][]byte
	Copied [StagingSlots]driver.Event
}

func (c *Context) newStaging() (_ *Staging, err error) {
	s, half := &Staging{GPU: c}, StagingSlots*c.Tuning().ChunkBytes
	if s.pinned, err = c.AllocPinned(2 * half); err != nil {
		return nil, err
	}
	if err := cmp.Or(s.Down.open(c, s.pinned[:half]), s.Up.open(c, s.pinned[half:])); err != nil {
		return nil, errors.Join(err, s.close())
	}
	return s, nil
}

func (s *Staging) close() error {
	c := s.GPU
	return errors.Join(s.Down.close(c), s.Up.close(c), c.FreePinned(s.pinned))
}

func (q *CopyQueue) open(c *Context, memory []byte) (err error) {
	if q.Stream, err = c.NewStream(); err != nil {
		return err
	}
	chunk := len(memory) / StagingSlots
	for i := range q.Slots {
		q.Slots[i] = memory[i*chunk:][:chunk]
		if q.Copied[i], err = c.NewEvent(); err != nil {
			return err
		}
	}
	return nil
}

// close frees as much as open made.
func (q *CopyQueue) close(c *Context) (err error) {
	for _, e := range q.Copied {
		if e != 0 {
			err = errors.Join(err, c.CloseEvent(e))
		}
	}
	if q.Stream != 0 {
		err = errors.Join(err, c.CloseStream(q.Stream))
	}
	return err
}

// stagingPool keeps a Context's idle Stagings until it closes: pinning memory takes
// milliseconds, and freeing it stalls the GPU.
type stagingPool struct {
	mu   sync.Mutex
	idle []*Staging
}

// WithStaging runs f on one of the process's Stagings, and waits for what f has left on it.
func (c *Context) WithStaging(f func(*Staging) error) (err error) {
	s := c.staging.take()
	if s == nil {
		if s, err = c.newStaging(); err != nil {
			return err
		}
	}
	defer c.staging.put(s)
	return c.Finish(s.Up.Stream, c.Finish(s.Down.Stream, f(s)))
}

func (p *stagingPool) take() (s *Staging) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if n := len(p.idle); n > 0 {
		s, p.idle = p.idle[n-1], p.idle[:n-1]
	}
	return s
}

func (p *stagingPool) put(s *Staging) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = append(p.idle, s)
}

func (p *stagingPool) close() (err error) {
	for _, s := range p.idle {
		err = errors.Join(err, s.close())
	}
	return err
}
