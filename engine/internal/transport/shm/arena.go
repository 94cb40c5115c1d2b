package shm

import (
	"errors"
	"os"
	"slices"

	"github.com/lbcomm/lbcomm/engine/internal/sys"
	"github.com/lbcomm/lbcomm/internal/elem"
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

// Alloc returns size zeroed bytes that links can lend rather than stage. Where there
// is no shared memory they are on the heap.
func (s *Sender) Alloc(size int) ([]byte, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.allocated.Store(true)
	offset, index := s.arena.gap(size)
	bytes, err := s.back(offset, size)
	if err == nil {
		s.arena = slices.Insert(s.arena, index, allocation{bytes, offset})
	}
	return bytes, err
}

func (s *Sender) back(offset, size int) ([]byte, error) {
	if !sys.Available {
		return make([]byte, size), nil
	}
	if err := s.makeMemoryLocked(); err != nil {
		return nil, err
	}
	if err := s.memory.Reserve(offset, size); err != nil {
		return nil, err
	}
	return s.memory.Map(offset, size, true)
}

// Free releases the allocation that starts where b does.
func (s *Sender) Free(b []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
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
	if !sys.Available || !s.mu.TryLock() {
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
