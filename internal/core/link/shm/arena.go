package shm

import (
	"errors"
	"slices"

	"go.uber.org/zap"

	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/sys"
)

// An arena is the slabs that hold a rank's buffers from Alloc.
type arena struct {
	byAddress []*slab
	byOffset  []*slab // those in shared memory
	withRoom  map[slabKind][]*slab
}

// gap returns the first offset in shared memory with room for size bytes, and its place in byOffset.
func (a *arena) gap(size int) (offset, index int) {
	offset = poolSize
	for ; index < len(a.byOffset) && a.byOffset[index].offset-offset < size; index++ {
		offset = a.byOffset[index].offset + len(a.byOffset[index].bytes)
	}
	return offset, index
}

// search returns the place in byAddress of the slab in which b starts, or else where that would be.
func (a *arena) search(b []byte) (index int, found bool) {
	return slices.BinarySearchFunc(a.byAddress, b, func(s *slab, b []byte) int {
		switch at, _ := elem.Distance(s.bytes, b); {
		case at < 0:
			return 1
		case at >= len(s.bytes):
			return -1
		default:
			return 0
		}
	})
}

// grow maps a new slab, in memory if the kind is shared.
func (a *arena) grow(kind slabKind, memory *sys.Memory) (err error) {
	s := &slab{slabKind: kind}
	var place int
	if kind.shared {
		s.offset, place = a.gap(kind.slabSize())
		s.bytes, err = memory.Map(s.offset, kind.slabSize(), true)
	} else {
		s.bytes, err = sys.MapPrivate(kind.slabSize())
	}
	if err != nil {
		return err
	}
	if kind.shared {
		a.byOffset = slices.Insert(a.byOffset, place, s)
	}
	place, _ = a.search(s.bytes)
	a.byAddress = slices.Insert(a.byAddress, place, s)
	a.setWithRoom(kind, append(a.withRoom[kind], s))
	return nil
}

func (a *arena) setWithRoom(kind slabKind, slabs []*slab) {
	if a.withRoom == nil {
		a.withRoom = map[slabKind][]*slab{}
	}
	a.withRoom[kind] = slabs
	if len(slabs) == 0 {
		delete(a.withRoom, kind)
	}
}

// alloc returns size zeroed bytes in memory, or private ones if that is nil.
func (a *arena) alloc(size int, memory *sys.Memory) ([]byte, error) {
	kind := kindFor(size, memory != nil)
	if len(a.withRoom[kind]) == 0 {
		// Mapping comes first, as RAM that was reserved is given back through a mapping.
		if err := a.grow(kind, memory); err != nil {
			return nil, err
		}
	}
	slabs := a.withRoom[kind]
	s := slabs[len(slabs)-1]
	bytes, err := s.take(size, memory)
	if s.isFull() {
		a.setWithRoom(kind, slices.Delete(slabs, len(slabs)-1, len(slabs)))
	}
	a.releaseIfEmpty(s)
	return bytes, err
}

// free reports whether b starts where a buffer in use does.
func (a *arena) free(b []byte) bool {
	i, found := a.search(b)
	if !found {
		return false
	}
	s := a.byAddress[i]
	wasFull := s.isFull()
	if !s.put(b) {
		return false
	}
	if wasFull {
		a.setWithRoom(s.slabKind, append(a.withRoom[s.slabKind], s))
	}
	a.releaseIfEmpty(s)
	return true
}

func (a *arena) releaseIfEmpty(s *slab) {
	if s.inUse() > 0 {
		return
	}
	same := func(other *slab) bool { return other == s }
	a.byAddress = slices.DeleteFunc(a.byAddress, same)
	a.byOffset = slices.DeleteFunc(a.byOffset, same)
	a.setWithRoom(s.slabKind, slices.DeleteFunc(a.withRoom[s.slabKind], same))
	s.unmap()
}

// Alloc returns size zeroed bytes that links can send with zero copy. Where the
// system allows no shared memory, or none so large, they are private.
func (s *Sender) Alloc(size int) ([]byte, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, errSenderClosed
	}
	bytes, sharedErr := s.allocSharedLocked(size)
	if sharedErr == nil || sys.IsShortage(sharedErr) {
		return bytes, sharedErr
	}
	bytes, err := s.arena.alloc(size, nil)
	if err == nil && sys.Available && !s.warnedOfPrivate {
		s.warnedOfPrivate = true
		s.log.Warn("Alloc returns private memory, which collectives copy as any other", zap.Error(sharedErr))
	}
	return bytes, err
}

func (s *Sender) allocSharedLocked(size int) ([]byte, error) {
	if err := s.makeMemoryLocked(); err != nil {
		return nil, err
	}
	bytes, err := s.arena.alloc(size, s.memory)
	if err == nil {
		s.allocated.Store(true)
	}
	return bytes, err
}

// Free releases the allocation that starts where b does.
func (s *Sender) Free(b []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.arena.free(b) {
		return errors.New("the buffer must be one that Alloc returned on this rank, and not yet freed")
	}
	return nil
}

// HasAllocated reports whether any send could be zero-copy.
func (s *Sender) HasAllocated() bool { return s.allocated.Load() }

// locate returns where b lies in the rank's shared memory, if it does. It gives
// up rather than wait for an Alloc, which can take long.
func (s *Sender) locate(b []byte) (offset int, ok bool) {
	if !s.mu.TryLock() {
		return 0, false
	}
	defer s.mu.Unlock()
	i, found := s.arena.search(b)
	if !found {
		return 0, false
	}
	slab := s.arena.byAddress[i]
	at, _ := elem.Distance(slab.bytes, b)
	return slab.offset + at, slab.shared && at+len(b) <= len(slab.bytes)
}
