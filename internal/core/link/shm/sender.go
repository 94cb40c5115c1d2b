package shm

import (
	"errors"
	"sync"
	"sync/atomic"

	"go.uber.org/zap"

	"github.com/lbcomm/lbcomm/internal/sys"
)

// Sender is what all of one rank's links share. The links and Close are used by
// one goroutine at a time; its other methods may run beside them.
type Sender struct {
	wake func()
	log  *zap.Logger
	heap *pool // read by goroutine ranks, where the race detector sees it

	allocated atomic.Bool

	mu      sync.Mutex  // guards the fields below, but not what mapped points to
	memory  *sys.Memory // the mapped pool, and after it the allocations
	mapping []byte
	mapped  *pool // read by other processes
	arena   arena
	closed  bool

	warnedOfPrivate bool
}

// NewSender returns a Sender whose links call wake to end their rank's sleep.
func NewSender(wake func(), log *zap.Logger) *Sender {
	return &Sender{wake: wake, log: log, heap: newPool(new(slots))}
}

var errSenderClosed = errors.New("the rank has left the job")

func (s *Sender) makeMemoryLocked() error {
	if s.closed {
		return errSenderClosed
	}
	if s.memory != nil {
		return nil
	}
	memory, err := sys.NewMemory(poolSize)
	if err != nil {
		return err
	}
	mapping, err := memory.Map(0, poolSize, true)
	if err != nil {
		memory.Close()
		return err
	}
	s.mapped, s.memory, s.mapping = newPool(slotsAt(mapping)), memory, mapping
	return nil
}

// share returns a handle of the caller's own on the rank's memory.
func (s *Sender) share() (*sys.Memory, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.makeMemoryLocked(); err != nil {
		return nil, err
	}
	return s.memory.Dup()
}

// Close releases the pool, after the links. Peers can still read what was sent,
// and allocations last until they are freed.
func (s *Sender) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	if s.memory != nil {
		sys.Unmap(s.mapping)
		s.memory.Close()
	}
}
