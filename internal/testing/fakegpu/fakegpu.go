// Package fakegpu is a CUDA driver and an NCCL in host memory, for testing what
// is built on them where there is no GPU.
//
// It is as unhelpful as the real ones may be. Work runs only when something asks
// about it, and then one piece at a time, so a missing wait shows. Addresses are
// reused at once, and an access outside an allocation ruins the context.
package fakegpu

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/lbcomm/lbcomm/internal/gpu/driver"

	"github.com/google/uuid"
)

// ProcessesPerGPU is how many ordinals in a row stand for one GPU. Each has an
// address space of its own, as if another process had opened it.
const ProcessesPerGPU = 8

// Capacity is the bytes on a GPU.
const Capacity = 32 << 20

// Machine is eight GPUs. Set its fields while no work is under way.
type Machine struct {
	// Unexportable and Unmappable make the two halves of IPC fail.
	Unexportable, Unmappable bool
	// HangNCCL keeps NCCL's kernels running until they are aborted.
	HangNCCL bool
	// Kernels are the functions of every module, besides lbcomm's own.
	Kernels map[string]Kernel

	mu       sync.Mutex // guards everything here, and in the contexts
	serial   uint64
	blocks   map[uint64]*block
	counts   Counts
	contexts []*context
	groups   map[uint64]*ncclGroup
}

// Counts is what has happened on a Machine, and what is left on it.
type Counts struct {
	Launches, Imports, BytesDownloaded, BytesUploaded, NCCLReductions int
	// Live counts the open contexts, allocations, mappings, streams, events,
	// modules and NCCL communicators.
	Live int
	// BytesInUse includes freed memory that another process still maps.
	BytesInUse int
}

// Counts returns the counts so far.
func (m *Machine) Counts() Counts {
	defer m.lock()()
	return m.counts
}

func (m *Machine) lock() (unlock func()) {
	m.mu.Lock()
	return m.mu.Unlock
}

// create returns the handle of a new object.
func (m *Machine) create() uint64 {
	m.counts.Live++
	m.serial++
	return 16 + m.serial
}

// Count is part of driver.Driver.
func (*Machine) Count() (int, error) { return 8 * ProcessesPerGPU, nil }

// Open is part of driver.Driver.
func (m *Machine) Open(ordinal int) (driver.Context, error) {
	defer m.lock()()
	m.create()
	if m.blocks == nil {
		m.blocks, m.groups = map[uint64]*block{}, map[uint64]*ncclGroup{}
	}
	c := &context{
		Machine: m, gpu: ordinal / ProcessesPerGPU,
		streams: map[driver.Stream]*stream{0: {}}, events: map[driver.Event]*mark{},
	}
	m.contexts = append(m.contexts, c)
	return c, nil
}

// block is physical memory.
type block struct {
	id    uint64
	owner *context
	data  []byte
	views int
}

// view is a block in an address space.
type view struct {
	base driver.Ptr
	*block
}

type context struct {
	*Machine
	gpu     int
	views   []view // by address
	streams map[driver.Stream]*stream
	events  map[driver.Event]*mark
	kernels []Kernel
	ruined  error
}

func (*context) Name() string      { return "fake GPU" }
func (c *context) UUID() uuid.UUID { return uuid.UUID{0: 1, 1: byte(c.gpu)} }

func (*context) Do(f func() error) error { return f() }

func (c *context) Close() error { return c.destroy() }

func (c *context) destroy() error {
	defer c.lock()()
	c.counts.Live--
	return nil
}

func (c *context) Memory() (free, total int, err error) {
	defer c.lock()()
	return Capacity - c.counts.BytesInUse, Capacity, nil
}

// attach puts b at the lowest free address.
func (c *context) attach(b *block) driver.Ptr {
	const align = 512
	base, i := driver.Ptr(1<<40), 0
	for ; i < len(c.views) && base+driver.Ptr(len(b.data)) > c.views[i].base; i++ {
		base = (c.views[i].base + driver.Ptr(len(c.views[i].data)) + align) &^ (align - 1)
	}
	c.views = slices.Insert(c.views, i, view{base, b})
	b.views++
	return base
}

func (c *context) detach(base driver.Ptr, own bool) error {
	i := slices.IndexFunc(c.views, func(v view) bool { return v.base == base && (v.owner == c) == own })
	if i < 0 {
		return fmt.Errorf("nothing to free at %#x", base)
	}
	b := c.views[i].block
	c.views = slices.Delete(c.views, i, i+1)
	c.counts.Live--
	if own {
		delete(c.blocks, b.id)
	}
	if b.views--; b.views == 0 {
		c.counts.BytesInUse -= len(b.data)
	}
	return nil
}

func (c *context) find(p driver.Ptr) (view, bool) {
	i, found := slices.BinarySearchFunc(c.views, p, func(v view, p driver.Ptr) int { return cmp.Compare(v.base, p) })
	if !found {
		i--
	}
	if i < 0 || p >= c.views[i].base+driver.Ptr(len(c.views[i].data)) {
		return view{}, false
	}
	return c.views[i], true
}

// bytes returns device memory, to work that is running.
func (c *context) bytes(p driver.Ptr, n int) []byte {
	v, ok := c.find(p)
	if offset := int(p - v.base); ok && offset+n <= len(v.data) {
		return v.data[offset : offset+n]
	}
	c.ruined = fmt.Errorf("illegal access to %d bytes at %#x", n, p)
	return make([]byte, n)
}

func (c *context) Alloc(bytes int) (driver.Ptr, error) {
	defer c.lock()()
	if bytes > Capacity-c.counts.BytesInUse {
		return 0, driver.ErrOutOfMemory
	}
	b := &block{id: c.create(), owner: c, data: slices.Repeat([]byte{0xa5}, bytes)}
	c.blocks[b.id] = b
	c.counts.BytesInUse += bytes
	return c.attach(b), nil
}

func (c *context) Free(base driver.Ptr) error {
	c.synchronize()
	defer c.lock()()
	return c.detach(base, true)
}

func (c *context) Describe(p driver.Ptr) (driver.Region, error) {
	defer c.lock()()
	v, ok := c.find(p)
	if !ok {
		return driver.Region{}, fmt.Errorf("address %#x is not device memory, or has been freed", p)
	}
	return driver.Region{Base: v.base, Size: len(v.data), ID: v.id, Exportable: !c.Unexportable}, nil
}

func (c *context) Export(base driver.Ptr) (h driver.IPCHandle, err error) {
	region, err := c.Describe(base)
	h.Words[0] = region.ID
	return h, err
}

func (c *context) Import(h driver.IPCHandle) (driver.Ptr, error) {
	defer c.lock()()
	b := c.blocks[h.Words[0]]
	if c.Unmappable || b == nil || b.owner == c || b.owner.gpu != c.gpu {
		return 0, errors.New("invalid IPC handle")
	}
	c.create()
	c.counts.Imports++
	return c.attach(b), nil
}

func (c *context) Unimport(base driver.Ptr) error {
	defer c.lock()()
	return c.detach(base, false)
}

func (c *context) AllocPinned(bytes int) ([]byte, error) {
	defer c.lock()()
	c.create()
	return make([]byte, bytes), nil
}

func (c *context) FreePinned([]byte) error { return c.destroy() }
