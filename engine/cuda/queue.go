package cuda

import (
	"cmp"

	"github.com/lbcomm/lbcomm/engine/internal/gpu"
)

// step is work that waits in a Stream's queue.
type step struct {
	work func() error
	done chan struct{}
	// waited says that the caller takes err, and so Sync does not.
	waited bool
	err    error
}

var alreadyPassed = func() chan struct{} {
	c := make(chan struct{})
	close(c)
	return c
}()

// passed is closed once the stream has passed st, which may be nil.
func (st *step) passed() <-chan struct{} {
	if st == nil {
		return alreadyPassed
	}
	return st.done
}

// lock locks s.mu, unless s takes no work.
func (s *Stream) lock() error {
	if s == nil || s.device == nil {
		return errNilStream
	}
	s.mu.Lock()
	err := s.unusable
	if err != nil {
		s.mu.Unlock()
	}
	return err
}

// card returns s's GPU, unless s takes no work.
func (s *Stream) card() (*gpu.Card, error) {
	if err := s.lock(); err != nil {
		return nil, err
	}
	defer s.mu.Unlock()
	return s.device.card, nil
}

// last returns the end of the queue, or nil. The caller holds s.mu.
func (s *Stream) last() *step {
	if len(s.queue) == 0 {
		return nil
	}
	return s.queue[len(s.queue)-1]
}

func (s *Stream) pendingFailure() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.failure
}

// push queues work. The caller holds s.mu.
func (s *Stream) push(work func() error) *step {
	st := &step{work: work, done: make(chan struct{})}
	if s.queue = append(s.queue, st); len(s.queue) == 1 {
		go s.run(st)
	}
	return st
}

// run works off the queue, and ends when that is empty.
func (s *Stream) run(st *step) {
	for st != nil {
		err := st.work()
		s.mu.Lock()
		if st.err = err; !st.waited {
			s.failure = cmp.Or(s.failure, err)
		}
		close(st.done)
		s.queue[0], st = nil, nil
		if s.queue = s.queue[1:]; len(s.queue) > 0 {
			st = s.queue[0]
		}
		s.mu.Unlock()
	}
}

// pushAndUnlock queues work, and on a shared stream waits for it.
func (s *Stream) pushAndUnlock(work func() error) error {
	st, shared := s.push(work), s.shared
	st.waited = shared
	s.mu.Unlock()
	if !shared {
		return nil
	}
	<-st.done
	return st.err
}

// submit runs enqueue, which puts work on the GPU without waiting, as soon as
// nothing is ahead of it in the queue. It then releases h, come what may.
func (s *Stream) submit(h *holder, enqueue func() error) error {
	if err := s.lock(); err != nil {
		return h.release(err)
	}
	if len(s.queue) > 0 {
		return s.pushAndUnlock(func() error { return h.release(enqueue()) })
	}
	err := enqueue()
	s.mu.Unlock()
	return h.release(err)
}
