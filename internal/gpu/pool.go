package gpu

import (
	"cmp"
	"errors"
	"slices"
	"sync"

	"github.com/lbcomm/lbcomm/internal/gpu/driver"
)

// Pool keeps temporaries for reuse: allocating is slow, and the peers must map a
// new one again.
type Pool struct {
	mu   sync.Mutex
	idle []*Allocation // oldest first
}

// What a Pool keeps at most.
const (
	poolBlocks = 32
	poolBytes  = 1 << 30
)

// Get returns at least bytes > 0 on c.
func (p *Pool) Get(c *Context, bytes int) (*Allocation, error) {
	p.mu.Lock()
	for i, a := range slices.Backward(p.idle) {
		if bytes <= a.Size && a.Size/2 <= bytes {
			p.idle = slices.Delete(p.idle, i, i+1)
			p.mu.Unlock()
			return a, nil
		}
	}
	p.mu.Unlock()
	return c.Allocate(bytes)
}

// Put hands a back.
func (p *Pool) Put(a *Allocation) error {
	p.mu.Lock()
	p.idle = append(p.idle, a)
	p.mu.Unlock()
	return p.trim(poolBlocks)
}

// Drain frees what the Pool keeps.
func (p *Pool) Drain() error { return p.trim(0) }

func (p *Pool) trim(blocks int) (err error) {
	p.mu.Lock()
	excess := -poolBytes
	for _, a := range p.idle {
		excess += a.Size
	}
	var surplus []*Allocation
	for len(p.idle) > blocks || excess > 0 {
		excess -= p.idle[0].Size
		surplus, p.idle = append(surplus, p.idle[0]), p.idle[1:]
	}
	p.mu.Unlock()
	for _, a := range surplus {
		err = errors.Join(err, a.Free())
	}
	return err
}

// Scratch returns at least bytes > 0 of temporary memory, to be recycled or freed.
func (c *Context) Scratch(bytes int) (*Allocation, error) { return c.scratch.Get(c, bytes) }

// Recycle hands back what Scratch returned, once no work uses it.
func (a *Allocation) Recycle() error { return a.gpu.scratch.Put(a) }

// WithScratch runs f on bytes > 0 of temporary memory. No work that f has queued
// may outlast it.
func (c *Context) WithScratch(bytes int, f func(Buffer) error) error {
	a, err := c.Scratch(bytes)
	if err != nil {
		return err
	}
	return cmp.Or(f(Buffer{a, a.Base, bytes}), a.Recycle())
}

// WithCopy is WithScratch on a copy of src, which is made in the order of s.
func (c *Context) WithCopy(src Buffer, s driver.Stream, f func(Buffer) error) error {
	return c.WithScratch(src.Len, func(snapshot Buffer) error {
		if err := c.Finish(s, c.Copy(snapshot.Ptr, src.Ptr, src.Len, s)); err != nil {
			return err
		}
		return f(snapshot)
	})
}
