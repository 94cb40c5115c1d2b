// Package runtime is what a program holds of a GPU: devices, streams with their queues
// on the host, memory and modules. Package cuda gives it public names.
package runtime

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/lbcomm/lbcomm/internal/comm"
	"github.com/lbcomm/lbcomm/internal/fault"
	"github.com/lbcomm/lbcomm/internal/gpu"
	"github.com/lbcomm/lbcomm/internal/gpu/driver"
)

var (
	errNilDevice    = invalid("the Device is nil")
	errDeviceClosed = closedError("the Device is closed")
)

// Device is an open GPU. It owns the streams, memory and modules made from it.
// It works in the GPU's primary context, as the CUDA runtime does.
type Device struct {
	gpu *gpu.Context

	// life is read-locked by whatever uses the GPU outside a stream.
	life   sync.RWMutex
	closed bool

	mu          sync.Mutex // guards the rest
	streams     map[*Stream]struct{}
	allocations map[driver.Ptr]*gpu.Allocation
	modules     map[*Module]struct{}
	forks       []*Stream // idle ones
}

// Open opens a GPU, counted from 0. Ranks may open the same one.
func Open(from driver.Driver, ordinal int) (*Device, error) {
	n, err := from.Count()
	if err != nil {
		return nil, err
	}
	if ordinal < 0 || ordinal >= n {
		return nil, invalid("there is no GPU %d: the process sees %d, counted from 0", ordinal, n)
	}
	opened, err := gpu.Open(from, ordinal)
	if err != nil {
		return nil, err
	}
	return &Device{
		gpu: opened, streams: map[*Stream]struct{}{}, allocations: map[driver.Ptr]*gpu.Allocation{}, modules: map[*Module]struct{}{},
	}, nil
}

// use runs f unless d is closed, and holds off its Close.
func (d *Device) use(f func() error) error {
	if d == nil || d.gpu == nil {
		return errNilDevice
	}
	d.life.RLock()
	defer d.life.RUnlock()
	if d.closed {
		return errDeviceClosed
	}
	return f()
}

// locked runs f under d.mu.
func (d *Device) locked(f func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	f()
}

// Name returns the GPU's model.
func (d *Device) Name() string {
	if d == nil || d.gpu == nil {
		return ""
	}
	return d.gpu.Name()
}

// Memory returns the bytes that are free on the GPU, and its total.
func (d *Device) Memory() (free, total int, err error) {
	err = d.use(func() (err error) {
		d.gpu.AwaitFrees()
		free, total, err = d.gpu.Memory()
		return err
	})
	return free, total, err
}

// allocate makes what get returns the Device's. If memory has run out, it frees
// what the streams keep in reserve, and tries again.
func (d *Device) allocate(get func() (*gpu.Allocation, error)) (*gpu.Allocation, error) {
	a, err := get()
	if errors.Is(err, driver.ErrOutOfMemory) {
		for _, s := range d.openStreams() {
			if err := s.spare.Drain(); err != nil {
				return nil, err
			}
		}
		a, err = get()
	}
	if err == nil {
		d.locked(func() { d.allocations[a.Base] = a })
	}
	return a, err
}

// disown takes the allocation at base from the Device. It returns nil if there is none.
func (d *Device) disown(base driver.Ptr) (a *gpu.Allocation) {
	d.locked(func() {
		a = d.allocations[base]
		delete(d.allocations, base)
	})
	return a
}

func (d *Device) free(a *gpu.Allocation) error {
	owned := false
	d.locked(func() {
		owned = d.allocations[a.Base] == a
		if owned {
			delete(d.allocations, a.Base)
		}
	})
	if !owned {
		return invalid("%v", gpu.ErrFreed)
	}
	return a.Free()
}

func (d *Device) openStreams() (streams []*Stream) {
	d.locked(func() { streams = slices.Collect(maps.Keys(d.streams)) })
	return streams
}

// Close closes the Device's streams, which waits for their calls, and frees its
// memory and modules. It may be repeated.
func (d *Device) Close() (err error) {
	if d == nil || d.gpu == nil {
		return nil
	}
	d.life.Lock()
	again := d.closed
	d.closed = true
	d.life.Unlock()
	if again {
		return nil
	}
	streams := d.openStreams()
	for _, s := range streams { // first, as one stream's work may be waiting for another's
		s.endOpen()
	}
	for _, s := range streams {
		err = errors.Join(err, s.Close())
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	var freeing error
	for _, a := range d.allocations {
		freeing = errors.Join(freeing, a.Free())
	}
	d.gpu.AwaitFrees()
	if len(d.modules) > 0 {
		freeing = errors.Join(freeing, d.gpu.Fence())
	}
	for m := range d.modules {
		freeing = errors.Join(freeing, d.gpu.CloseModule(m.handle))
	}
	clear(d.allocations)
	clear(d.modules)
	return errors.Join(err, errors.Join(freeing, d.gpu.Release()))
}

// localError is an error of this package that matches a sentinel of engine.
type localError struct {
	text     string
	sentinel error
}

func (e *localError) Error() string { return e.text }
func (e *localError) Unwrap() error { return e.sentinel }

// Invalid returns an error that matches ErrInvalid.
func Invalid(format string, args ...any) error { return invalid(format, args...) }

func invalid(format string, args ...any) error {
	return &localError{fmt.Sprintf(format, args...), fault.ErrInvalid}
}

func closedError(text string) error { return &localError{text, fault.ErrClosed} }

// OpenFor opens the GPU whose turn it is among the ranks of this one's node.
func OpenFor(from driver.Driver, c *comm.Comm) (*Device, error) {
	local := c.LocalRank()
	if local < 0 {
		return nil, invalid("the communicator is nil")
	}
	n, err := from.Count()
	if err != nil {
		return nil, err
	}
	return Open(from, local%max(n, 1))
}
