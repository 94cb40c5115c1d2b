package gpu

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/lbcomm/lbcomm/internal/gpu/driver"
)

// ErrFreed is the error for memory that is used after its Free.
var ErrFreed = errors.New("the device memory has been freed")

// Allocation is a block of device memory, ours or another library's.
type Allocation struct {
	driver.Region
	gpu     *Context
	foreign bool
	offered atomic.Bool // other processes may ask to map it

	mu    sync.Mutex // guards the rest
	holds int        // calls that are using it; the last one completes a Free
	freed bool
}

// Buffer is part of an Allocation that is held for a call. An empty one has none.
type Buffer struct {
	owner *Allocation
	Ptr   driver.Ptr
	Len   int
}

// memory is a Context's own allocations.
type memory struct {
	mu  sync.Mutex
	own map[uint64]*Allocation // by ID
}

// Allocate returns bytes > 0 of undefined content.
func (c *Context) Allocate(bytes int) (*Allocation, error) {
	base, err := c.Alloc(bytes)
	if errors.Is(err, driver.ErrOutOfMemory) {
		if err := c.scratch.Drain(); err != nil {
			return nil, err
		}
		c.AwaitFrees()
		base, err = c.Alloc(bytes)
	}
	if err != nil {
		free, total, _ := c.Memory()
		return nil, fmt.Errorf("allocating %d bytes on %s, which has %d of %d free: %w", bytes, c.Name(), free, total, err)
	}
	region, err := c.Describe(base, bytes)
	if err != nil {
		return nil, errors.Join(err, c.Free(base))
	}
	a := &Allocation{Region: region, gpu: c}
	c.memory.mu.Lock()
	defer c.memory.mu.Unlock()
	if c.memory.own == nil {
		c.memory.own = map[uint64]*Allocation{}
	}
	c.memory.own[a.ID] = a
	return a, nil
}

// Clear zeroes a, and waits for that.
func (a *Allocation) Clear() error {
	c := a.gpu
	return c.Finish(c.service, c.Zero(a.Base, a.Size, c.service))
}

// Free frees an Allocation of ours, once no call holds it and the GPU has done the work
// that it has been given. It does not wait for that.
func (a *Allocation) Free() error {
	a.mu.Lock()
	again, idle := a.freed, a.holds == 0
	a.freed = true
	a.mu.Unlock()
	if again {
		return ErrFreed
	}
	if idle {
		a.destroy()
	}
	return nil
}

// destroy is called once no call can reach a. Until the driver has it back, its address
// leads to a, and so to ErrFreed.
func (a *Allocation) destroy() { a.gpu.freeLater(a.Region) }

// forget follows the driver's getting an allocation back.
func (m *memory) forget(id uint64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.own, id)
}

// Whole returns all of a, which the caller keeps alive.
func (a *Allocation) Whole() Buffer { return Buffer{a, a.Base, a.Size} }

// Hold keeps bytes > 0 at p, which lie in a, alive until the Buffer's Release.
func (a *Allocation) Hold(on *Context, p driver.Ptr, bytes int) (Buffer, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.freed {
		return Buffer{}, ErrFreed
	}
	if a.gpu != on {
		return Buffer{}, fmt.Errorf("the memory is on GPU %d, but the stream is on GPU %d", a.gpu.key.ordinal, on.key.ordinal)
	}
	a.holds++
	return Buffer{a, p, bytes}, nil
}

// Hold is Allocation.Hold for a bare address, of any length. It cannot keep
// another library's memory alive.
func (c *Context) Hold(p driver.Ptr, bytes int) (Buffer, error) {
	if bytes == 0 {
		return Buffer{}, nil
	}
	region, err := c.Describe(p, bytes)
	if err != nil {
		return Buffer{}, err
	}
	c.memory.mu.Lock()
	a := c.memory.own[region.ID]
	c.memory.mu.Unlock()
	if a == nil {
		a = &Allocation{Region: region, gpu: c, foreign: true}
	}
	return a.Hold(c, p, bytes)
}

// Release ends a Hold.
func (b Buffer) Release() {
	a := b.owner
	if a == nil {
		return
	}
	a.mu.Lock()
	a.holds--
	last := a.freed && a.holds == 0
	a.mu.Unlock()
	if last {
		a.destroy()
	}
}

// Overlaps reports whether b and other share a byte.
func (b Buffer) Overlaps(other Buffer) bool {
	return b.Len > 0 && other.Len > 0 && b.Ptr < other.At(other.Len) && other.Ptr < b.At(b.Len)
}

// At returns the address of b's byte at offset.
func (b Buffer) At(offset int) driver.Ptr { return b.Ptr + driver.Ptr(offset) }
