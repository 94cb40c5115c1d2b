package gpu

import (
	"sync"
	"sync/atomic"

	"github.com/google/uuid"

	"github.com/lbcomm/lbcomm/internal/gpu/driver"
)

// A Descriptor tells the peers where a rank's buffers are, and that they are ready. It
// crosses the wire as it lies in memory.
type Descriptor struct {
	GPU      uuid.UUID
	Context  uuid.UUID // equal for ranks that can use each other's pointers as they are
	Private  bool      // no other Context can map the buffers
	Dst, Src Address
	// Guard is a word that another process's kernel must pass before it uses the buffers.
	Guard Address

	pin   pinID
	probe Address
}

// An Address is a Buffer in its owner's process. Ptr is 0 if it is empty.
type Address struct {
	Ptr  driver.Ptr
	base driver.Ptr
	id   uint64
}

// Publish describes a rank's buffers. With export, it offers them to the other contexts of
// the node too. The caller must revoke pin before it hands the buffers back.
func (c *Context) Publish(pin *Pin, dst, src, guard Buffer, export bool) Descriptor {
	d := Descriptor{GPU: c.UUID(), Context: c.id, Dst: dst.address(), Src: src.address(), Guard: guard.address(), pin: pinID{pin.id, pin.round}}
	d.Private = !export || !dst.offer() || !src.offer() || !guard.offer()
	if !d.Private {
		d.probe = c.probe()
	}
	return d
}

// Owns reports whether d describes memory of c.
func (c *Context) Owns(d *Descriptor) bool { return d.Context == c.id }

func (b Buffer) address() Address {
	if b.owner == nil {
		return Address{}
	}
	return Address{b.Ptr, b.owner.Base, b.owner.ID}
}

// offer reports whether other processes can map b.
func (b Buffer) offer() bool {
	a := b.owner
	if a == nil || a.offered.Load() {
		return true
	}
	a.offered.Store(a.Exportable && a.gpu.exporter.Offer(a.Region, a.foreign))
	return a.offered.Load()
}

// A Pin keeps a rank whose call fails from returning while another rank of its process has
// a kernel running on its buffers. One serves call after call.
type Pin struct {
	mu    sync.RWMutex // read-locked by the ranks that use the buffers
	round uint32       // advances with each Revoke
	id    uint32
}

// pinID names one round of a Pin.
type pinID struct{ id, round uint32 }

// pins has the open pins of the process by id. It is written far less than read.
var (
	pins    sync.Map
	lastPin atomic.Uint32
)

// NewPin returns a Pin that must be closed.
func NewPin() *Pin {
	p := &Pin{id: lastPin.Add(1)}
	pins.Store(p.id, p)
	return p
}

// Revoke waits for those who hold p, and voids the descriptors so far.
func (p *Pin) Revoke() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.round++
}

// Close revokes p for good.
func (p *Pin) Close() {
	p.Revoke()
	pins.Delete(p.id)
}

// hold returns the Pin, to be let go of with release, or nil if it has been revoked. It does
// not wait for a Revoke, which may be waiting for a rank that waits for this one.
func (id pinID) hold() *Pin {
	found, open := pins.Load(id.id)
	if !open {
		return nil
	}
	p := found.(*Pin)
	if !p.mu.TryRLock() {
		return nil
	}
	if p.round != id.round {
		p.release()
		return nil
	}
	return p
}

func (p *Pin) release() { p.mu.RUnlock() }
