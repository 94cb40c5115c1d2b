// Package fakegpu is a CUDA driver and an NCCL in host memory, for testing what
// is built on them where there is no GPU.
//
// It is as unhelpful as the real ones may be. Work runs only when something asks
// about it, and then one piece at a time, so a missing wait shows. Addresses are
// reused at once, and an access outside an allocation ruins the context. Writes to
// another GPU's memory are lost.
package fakegpu

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/lbcomm/lbcomm/internal/gpu/driver"
)

// ProcessesPerGPU is how many ordinals in a row stand for one GPU. Each has an
// address space of its own, as if another process had opened it. Ordinals that differ
// by a multiple of it are the GPUs of one process.
const ProcessesPerGPU = 8

// Capacity is the bytes on a GPU.
const Capacity = 32 << 20

// Machine is eight GPUs. Set its fields while no work is under way.
type Machine struct {
	// Unexportable and Unmappable make the two halves of IPC fail.
	Unexportable, Unmappable bool
	// NoPeerAccess keeps the GPUs from reading each other. With BrokenPeerAccess they may,
	// and get zeros.
	NoPeerAccess, BrokenPeerAccess bool
	// BlockingNCCL makes Queue wait until its communicator is aborted, and makes Abort wait
	// until the channel is closed.
	BlockingNCCL chan struct{}
	// BlockingQueries makes StreamDone wait, on a stream that NCCL has used, until that
	// communicator is aborted.
	BlockingQueries bool
	// HangNCCL keeps NCCL's kernels running until they are aborted.
	HangNCCL bool
	// Kernels are the functions of every module, besides lbcomm's own.
	Kernels map[string]Kernel

	mu       sync.Mutex // guards everything here, and in the contexts
	serial   uint64
	paused   bool
	threads  map[int]bool // those that NCCL communicators have
	blocks   map[uint64]*block
	counts   Counts
	contexts []*context
	groups   map[uint64]*ncclGroup
}

// Counts is what has happened on a Machine, and what is left on it.
type Counts struct {
	Launches, Imports, BytesDownloaded, BytesUploaded, BLASHandles int
	NCCLKernels, NCCLReductions, NCCLJoins, NCCLAborts             int
	// FreedWhileMapped counts what a driver leaves undefined.
	FreedWhileMapped int
	// Live counts the open contexts, allocations, mappings, streams, events,
	// modules and NCCL communicators.
	Live int
	// Misuses counts calls on an NCCL communicator from the wrong thread, and changes of
	// memory while NCCL kernels of the process wait for their peers.
	Misuses int
	// BytesInUse includes freed memory that another process still maps.
	BytesInUse int
}

// Counts returns the counts so far.
func (m *Machine) Counts() Counts {
	defer m.lock()()
	return m.counts
}

// Pause keeps all work from running, until resume.
func (m *Machine) Pause() (resume func()) {
	defer m.lock()()
	m.paused = true
	return func() {
		defer m.lock()()
		m.paused = false
	}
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
		m.blocks, m.groups, m.threads = map[uint64]*block{}, map[uint64]*ncclGroup{}, map[int]bool{}
	}
	c := &context{
		Machine: m, gpu: ordinal / ProcessesPerGPU, process: ordinal % ProcessesPerGPU, peers: map[int]bool{},
		streams: map[driver.Stream]*stream{0: {}}, events: map[driver.Event]*mark{},
	}
	m.contexts = append(m.contexts, c)
	c.changingMemory()
	return c, nil
}

// block is physical memory.
type block struct {
	id     uint64
	owner  *context
	data   []byte
	views  int
	pinned bool
}

// view is a block in an address space.
type view struct {
	base driver.Ptr
	*block
}

type context struct {
	*Machine
	gpu, process int
	peers        map[int]bool // the GPUs to which access is enabled
	ncclKernels  int          // that have not ended
	views        []view       // by address
	streams      map[driver.Stream]*stream
	events       map[driver.Event]*mark
	kernels      []Kernel
	ruined       error
}

func (*context) Name() string      { return "fake GPU" }
func (c *context) UUID() uuid.UUID { return uuid.UUID{0: 1, 1: byte(c.gpu)} }

func (c *context) AddressSpace() uuid.UUID { return uuid.UUID{0: 2, 1: byte(c.process)} }

// Tuning has small sizes, so that short calls take many rounds.
func (*context) Tuning() driver.Tuning {
	return driver.Tuning{ChunkBytes: 16 << 10, ScratchBytes: 8 << 10, KernelTime: 20 * time.Millisecond}
}

func (c *context) CheckPeer(uuid.UUID) error {
	if c.NoPeerAccess {
		return errors.New("no peer access")
	}
	return nil
}

func (c *context) EnablePeer(gpu uuid.UUID) error {
	defer c.lock()()
	c.peers[int(gpu[1])] = true
	return nil
}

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
	base, i := driver.Ptr(1+c.gpu)<<40, 0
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
	b.views--
	if own && b.views > 0 {
		c.counts.FreedWhileMapped++
	}
	if b.views == 0 && !b.pinned {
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
	for _, other := range c.contexts {
		if !ok && other.process == c.process && c.peers[other.gpu] {
			v, ok = other.find(p)
		}
	}
	offset := int(p - v.base)
	switch {
	case !ok || offset+n > len(v.data):
		c.ruined = fmt.Errorf("illegal access to %d bytes at %#x", n, p)
	case v.owner.gpu == c.gpu:
		return v.data[offset : offset+n]
	case !c.BrokenPeerAccess:
		return slices.Clone(v.data[offset : offset+n])
	}
	return make([]byte, n)
}

// changingMemory notes an allocation, a free or the loading of code, which a real driver may
// make wait for the kernels of the whole process.
func (c *context) changingMemory() {
	if slices.ContainsFunc(c.contexts, func(o *context) bool { return o.process == c.process && o.ncclKernels > 0 }) {
		c.counts.Misuses++
	}
}

func (c *context) Alloc(bytes int) (driver.Ptr, error) {
	defer c.lock()()
	c.changingMemory()
	if bytes > Capacity-c.counts.BytesInUse {
		return 0, driver.ErrOutOfMemory
	}
	b := &block{id: c.create(), owner: c, data: slices.Repeat([]byte{0xa5}, bytes)}
	c.blocks[b.id] = b
	c.counts.BytesInUse += bytes
	return c.attach(b), nil
}

func (c *context) Free(base driver.Ptr) error {
	defer c.lock()()
	c.changingMemory()
	return c.detach(base, true)
}

func (c *context) Describe(p driver.Ptr, bytes int) (driver.Region, error) {
	defer c.lock()()
	v, ok := c.find(p)
	if !ok {
		return driver.Region{}, fmt.Errorf("address %#x is not device memory, or has been freed", p)
	}
	if room := len(v.data) - int(p-v.base); bytes > room {
		return driver.Region{}, fmt.Errorf("%d bytes at %#x overrun their allocation, which has %d from there", bytes, p, room)
	}
	return driver.Region{Base: v.base, Size: len(v.data), ID: v.id, Exportable: !c.Unexportable}, nil
}

func (c *context) Export(base driver.Ptr) (h driver.IPCHandle, err error) {
	region, err := c.Describe(base, 1)
	h.Words[0] = region.ID
	return h, err
}

func (c *context) Import(h driver.IPCHandle) (driver.Ptr, error) {
	defer c.lock()()
	c.changingMemory()
	b := c.blocks[h.Words[0]]
	if c.Unmappable || b == nil || b.owner == c || b.owner.gpu != c.gpu && c.NoPeerAccess {
		return 0, errors.New("invalid IPC handle")
	}
	c.create()
	c.counts.Imports++
	return c.attach(b), nil
}

func (c *context) Unimport(base driver.Ptr) error {
	defer c.lock()()
	c.changingMemory()
	return c.detach(base, false)
}

func (c *context) AllocPinned(bytes int) ([]byte, error) {
	defer c.lock()()
	b := &block{id: c.create(), owner: c, data: make([]byte, bytes), pinned: true}
	c.attach(b)
	return b.data, nil
}

func (c *context) PinnedAddress(b []byte) driver.Ptr {
	defer c.lock()()
	return c.views[slices.IndexFunc(c.views, func(v view) bool { return &v.data[0] == &b[0] })].base
}

func (c *context) Register([]byte) error {
	defer c.lock()()
	c.create()
	return nil
}

func (c *context) Unregister([]byte) error { return c.destroy() }

func (c *context) FreePinned(b []byte) error {
	base := c.PinnedAddress(b)
	defer c.lock()()
	return c.detach(base, true)
}
