package shm

import (
	"errors"
	"os"
	"slices"

	"go.uber.org/zap"

	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/sys"
)

// An allocation is a buffer of the user's in the rank's shared memory.
type allocation struct {
	bytes  []byte
	offset int
}

func (a allocation) end() int {
	page := os.Getpagesize()
	return a.offset + (len(a.bytes)+page-1)/page*page
}

// An arena is a rank's allocations, by ascending offset.
type arena []allocation

// gap returns the first offset with room for size bytes, and its place in the list.
func (a arena) gap(size int) (offset, index int) {
	offset = poolSize
	for ; index < len(a) && a[index].offset-offset < size; index++ {
		offset = a[index].end()
	}
	return offset, index
}

// Alloc returns size zeroed bytes that links can lend rather than stage. Where the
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
	bytes, err := sys.MapPrivate(size)
	if err != nil {
		return nil, err
	}
	if s.private == nil {
		s.private = map[*byte][]byte{}
		if sys.Available {
			s.log.Warn("Alloc returns private memory, which collectives copy as any other", zap.Error(sharedErr))
		}
	}
	s.private[&bytes[0]] = bytes
	return bytes, nil
}

func (s *Sender) allocSharedLocked(size int) ([]byte, error) {
	if err := s.makeMemoryLocked(); err != nil {
		return nil, err
	}
	offset, index := s.arena.gap(size)
	// Mapping comes first, as RAM that was reserved is given back through a mapping.
	bytes, err := s.memory.Map(offset, size, true)
	if err != nil {
		return nil, err
	}
	if err := s.memory.Reserve(offset, size); err != nil {
		sys.Unmap(bytes)
		return nil, err
	}
	s.arena = slices.Insert(s.arena, index, allocation{bytes, offset})
	s.allocated.Store(true)
	return bytes, nil
}

// Free releases the allocation that starts where b does.
func (s *Sender) Free(b []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if bytes, ok := s.private[&b[0]]; ok {
		delete(s.private, &b[0])
		sys.Unmap(bytes)
		return nil
	}
	i := slices.IndexFunc(s.arena, func(a allocation) bool { return &a.bytes[0] == &b[0] })
	if i < 0 {
		return errors.New("the buffer must be one that Alloc returned on this rank, and not yet freed")
	}
	sys.Discard(s.arena[i].bytes)
	sys.Unmap(s.arena[i].bytes)
	s.arena = slices.Delete(s.arena, i, i+1)
	return nil
}

// HasAllocated reports whether any buffer can be one to lend.
func (s *Sender) HasAllocated() bool { return s.allocated.Load() }

// locate returns where b lies in the rank's shared memory, if it does. It gives
// up rather than wait for an Alloc, which can take long.
func (s *Sender) locate(b []byte) (offset int, ok bool) {
	if !s.mu.TryLock() {
		return 0, false
	}
	defer s.mu.Unlock()
	for _, a := range s.arena {
		if at, _ := elem.Distance(a.bytes, b); at >= 0 && at <= len(a.bytes)-len(b) {
			return a.offset + at, true
		}
	}
	return 0, false
}
