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

	lock  lockID
	probe Address
}

// An Address is a Buffer in its owner's process. Ptr is 0 if it is empty.
type Address struct {
	Ptr  driver.Ptr
	base driver.Ptr
	id   uint64
}

// Publish describes a rank's buffers. With export, it offers them to the other contexts of
// the node too. The caller must revoke lock before it hands the buffers back.
func (c *Context) Publish(lock *BufferLock, dst, src, guard Buffer, export bool) Descriptor {
	d := Descriptor{GPU: c.UUID(), Context: c.id, Dst: dst.address(), Src: src.address(), Guard: guard.address(), lock: lockID{lock.id, lock.round}}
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

// A BufferLock keeps a rank whose call fails from returning while another rank of its process has
// a kernel running on its buffers. One serves call after call.
type BufferLock struct {
	mu    sync.RWMutex // read-locked by the ranks that use the buffers
	round uint32       // advances with each Revoke
	id    uint32
}

// lockID names one round of a BufferLock.
type lockID struct{ id, round uint32 }

// bufferLocks has the open ones of the process by id. It is written far less than read.
var (
	bufferLocks    sync.Map
	lastBufferLock atomic.Uint32
)

// NewBufferLock returns a BufferLock that must be closed.
func NewBufferLock() *BufferLock {
	l := &BufferLock{id: lastBufferLock.Add(1)}
	bufferLocks.Store(l.id, l)
	return l
}

// Revoke waits for those who hold l, and voids the descriptors so far.
func (l *BufferLock) Revoke() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.round++
}

// Close revokes l for good.
func (l *BufferLock) Close() {
	l.Revoke()
	bufferLocks.Delete(l.id)
}

// hold returns the BufferLock, to be let go of with release, or nil if it has been revoked. It does
// not wait for a Revoke, which may be waiting for a rank that waits for this one.
func (id lockID) hold() *BufferLock {
	found, open := bufferLocks.Load(id.id)
	if !open {
		return nil
	}
	l := found.(*BufferLock)
	if !l.mu.TryRLock() {
		return nil
	}
	if l.round != id.round {
		l.release()
		return nil
	}
	return l
}

func (l *BufferLock) release() { l.mu.RUnlock() }
