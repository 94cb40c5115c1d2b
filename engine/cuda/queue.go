package cuda

import (
	"cmp"
	"time"

	"github.com/lbcomm/lbcomm/engine/internal/gpu"
)

// step is work that waits in a Stream's queue.
type step struct {
	work      func() error
	cancelled <-chan struct{} // ends work early, if not nil
	done      chan struct{}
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

// push queues work. The caller holds s.mu, and goes on to kick or to runHere.
func (s *Stream) push(work func() error) *step {
	st := &step{work: work, done: make(chan struct{})}
	s.queue = append(s.queue, st)
	return st
}

// kick gets a goroutine to work off the queue. The caller holds s.mu.
func (s *Stream) kick() {
	if len(s.queue) == 0 || s.running || s.kicked {
		return
	}
	s.kicked = true
	go func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		for s.kicked = false; len(s.queue) > 0 && !s.running; {
			s.runFirst()
		}
	}()
}

// runFirst runs the first step. The caller holds s.mu, which is released meanwhile.
func (s *Stream) runFirst() {
	st := s.queue[0]
	s.running = true
	s.mu.Unlock()
	st.err = st.work()
	s.mu.Lock()
	if !st.waited {
		s.failure = cmp.Or(s.failure, st.err)
	}
	if s.queue[0], s.running = nil, false; len(s.queue) == 1 {
		s.queue = s.queue[:0] // keeps its room
	} else {
		s.queue = s.queue[1:]
	}
	close(st.done)
}

// runHere is kick for a caller that is about to wait until cancelled closes. It
// runs a lone step itself, unless that could outlast the wait.
func (s *Stream) runHere(cancelled <-chan struct{}) {
	if len(s.queue) == 1 && !s.running && (cancelled == nil || cancelled == s.queue[0].cancelled) {
		s.runFirst()
	}
	s.kick()
}

// pushAndUnlock queues work that ends when cancelled closes, if that is not nil.
// On a shared stream it waits for it.
func (s *Stream) pushAndUnlock(cancelled <-chan struct{}, work func() error) error {
	st := s.push(work)
	st.cancelled, st.waited = cancelled, s.shared.Load()
	if !st.waited {
		s.start()
		s.mu.Unlock()
		return nil
	}
	s.runHere(nil)
	s.mu.Unlock()
	<-st.done
	return st.err
}

// habit is how a stream has been used of late. Waking a thread takes longer than
// a small call. So while the user waits right after each call, and thus runs it,
// none is woken; a timer covers the call after which the user does not.
type habit struct {
	pushed time.Time // of the last step; zero once it has been waited for
	streak int       // steps in a row that were waited for promptly
	armed  bool      // the timer is running
}

const (
	promptly   = 50 * time.Microsecond
	longStreak = 4
	patience   = time.Millisecond
)

// start sees to it that a new step runs. The caller holds s.mu.
func (s *Stream) start() {
	h := &s.habit
	if !h.pushed.IsZero() {
		h.streak = 0
	}
	if h.streak < longStreak {
		s.kick()
	} else if !h.armed {
		h.armed = true
		time.AfterFunc(patience, func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			h.armed = false
			s.kick()
		})
	}
	h.pushed = time.Now()
}

func (h *habit) noteWait() {
	if h.pushed.IsZero() {
		return
	}
	if h.streak++; time.Since(h.pushed) > promptly {
		h.streak = 0
	}
	h.pushed = time.Time{}
}

// submit runs enqueue, which puts work on the GPU without waiting, as soon as
// nothing is ahead of it in the queue. It then releases h, come what may.
func (s *Stream) submit(h *holder, enqueue func() error) error {
	if err := s.lock(); err != nil {
		return h.release(err)
	}
	feed := func() error {
		defer s.fed.Add(1)
		return enqueue()
	}
	if len(s.queue) > 0 {
		return s.pushAndUnlock(nil, func() error { return h.release(feed()) })
	}
	err := feed()
	s.mu.Unlock()
	return h.release(err)
}
