package gpu

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/lbcomm/lbcomm/internal/gpu/driver"
)

// ErrFreed is the error for memory that is used after its Free.
var ErrFreed = errors.New("the device memory has been freed")

// Allocation is a block of device memory, ours or another library's.
type Allocation struct {
	driver.Region
	gpu *Context

	mu       sync.Mutex // guards the rest
	holds    int        // calls that are using it; the last one completes a Free
	freed    bool
	exported bool
	handle   driver.IPCHandle
}

// Buffer is part of an Allocation that is held for a call. An empty one has none.
type Buffer struct {
	owner *Allocation
	Ptr   driver.Ptr
	Len   int
}

// memory is what a Context knows of the allocations on it.
type memory struct {
	mu      sync.Mutex
	own     map[uint64]*Allocation  // by ID
	foreign map[uint64]*Allocation  // by ID; kept only for their handles
	freed   atomic.Pointer[freeLog] // replaced under mu; nil at first
}

func (m *memory) freeLog() freeLog {
	if log := m.freed.Load(); log != nil {
		return *log
	}
	return freeLog{}
}

// maxForeign bounds memory.foreign, as nobody tells when its entries are freed.
const maxForeign = 1024

// Allocate returns bytes > 0 of undefined content.
func (c *Context) Allocate(bytes int) (*Allocation, error) {
	base, err := c.Alloc(bytes)
	if errors.Is(err, driver.ErrOutOfMemory) {
		c.imports.dropIdle() // they may be keeping freed memory alive
		if err = c.scratch.Drain(); err == nil {
			base, err = c.Alloc(bytes)
		}
	}
	if err != nil {
		free, total, _ := c.Memory()
		return nil, fmt.Errorf("allocating %d bytes on %s, which has %d of %d free: %w", bytes, c.Name(), free, total, err)
	}
	region, err := c.Describe(base)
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

// Free frees an Allocation of ours, once no call holds it.
func (a *Allocation) Free() error {
	a.mu.Lock()
	again, idle := a.freed, a.holds == 0
	a.freed = true
	a.mu.Unlock()
	switch {
	case again:
		return ErrFreed
	case idle:
		return a.destroy()
	}
	return nil
}

// destroy is called once nobody else can reach a.
func (a *Allocation) destroy() error {
	m := &a.gpu.memory
	m.mu.Lock()
	delete(m.own, a.ID)
	if a.exported {
		m.freed.Store(m.freeLog().with(a.ID))
	}
	m.mu.Unlock()
	return a.gpu.Free(a.Base)
}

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
	region, err := c.Describe(p)
	if err != nil {
		return Buffer{}, err
	}
	if room := region.Size - int(p-region.Base); bytes > room {
		return Buffer{}, fmt.Errorf("%d bytes at %#x overrun their allocation, which has %d from there", bytes, p, room)
	}
	return c.allocationOf(region).Hold(c, p, bytes)
}

func (c *Context) allocationOf(region driver.Region) *Allocation {
	m := &c.memory
	m.mu.Lock()
	defer m.mu.Unlock()
	if a := m.own[region.ID]; a != nil {
		return a
	}
	if m.foreign == nil || len(m.foreign) > maxForeign {
		m.foreign = map[uint64]*Allocation{}
	}
	if m.foreign[region.ID] == nil {
		m.foreign[region.ID] = &Allocation{Region: region, gpu: c}
	}
	return m.foreign[region.ID]
}

// Release ends a Hold. The error is that of a Free which had to wait for it.
func (b Buffer) Release() error {
	a := b.owner
	if a == nil {
		return nil
	}
	a.mu.Lock()
	a.holds--
	last := a.freed && a.holds == 0
	a.mu.Unlock()
	if last {
		return a.destroy()
	}
	return nil
}

// Overlaps reports whether b and other share a byte.
func (b Buffer) Overlaps(other Buffer) bool {
	return b.Len > 0 && other.Len > 0 && b.Ptr < other.At(other.Len) && other.Ptr < b.At(b.Len)
}

// At returns the address of b's byte at offset.
func (b Buffer) At(offset int) driver.Ptr { return b.Ptr + driver.Ptr(offset) }

// Pool keeps temporaries for reuse: freeing one stalls the GPU, and a new one
// must be mapped by the peers again.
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

// WithScratch runs f on bytes > 0 of temporary memory. No work that f has queued
// may outlast it.
func (c *Context) WithScratch(bytes int, f func(Buffer) error) error {
	a, err := c.scratch.Get(c, bytes)
	if err != nil {
		return err
	}
	return cmp.Or(f(Buffer{a, a.Base, bytes}), c.scratch.Put(a))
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
