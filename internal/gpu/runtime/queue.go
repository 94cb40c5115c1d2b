package runtime

import (
	"cmp"
	"time"

	"github.com/lbcomm/lbcomm/async"
	"github.com/lbcomm/lbcomm/internal/gpu"
)

// step is work that waits in a Stream's queue.
type step struct {
	work func() error
	// cancelled, if not nil, closes when work would end early.
	cancelled <-chan struct{}
	// failed is set for a collective, and closes when its communicator fails. Once
	// either has closed, work does not touch the GPU, and may run out of order.
	failed <-chan struct{}

	waited bool // the caller takes err, and so Sync does not
	err    error
	done   chan struct{}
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

// lockUncaptured is lock for what has to wait for the GPU or for other ranks, which no
// graph can record.
func (s *Stream) lockUncaptured() error {
	if err := s.lock(); err != nil || !s.shared.Load() {
		return err
	}
	capturing, err := s.device.gpu.Capturing(s.handle)
	if capturing {
		err = errCapturing
	}
	if err != nil {
		s.mu.Unlock()
	}
	return err
}

// usable returns s's GPU, unless s takes no work.
func (s *Stream) usable() (*gpu.Context, error) {
	if err := s.lock(); err != nil {
		return nil, err
	}
	defer s.mu.Unlock()
	return s.device.gpu, nil
}

// last returns the end of the queue, or nil. The caller holds s.mu.
func (s *Stream) last() *step {
	if len(s.queue) == 0 {
		return nil
	}
	return s.queue[len(s.queue)-1]
}

// push queues st. The caller holds s.mu, and goes on to kick or to runHere.
func (s *Stream) push(st *step) *step {
	st.done = make(chan struct{})
	s.queue = append(s.queue, st)
	if st.failed != nil && len(s.queue) > 1 && !s.sweeping {
		s.sweeping = true
		time.AfterFunc(sweepInterval, s.sweep)
	}
	return st
}

const sweepInterval = 20 * time.Millisecond

// sweep ends the queued collectives that have failed. They hold slots in their
// communicators, which must not wait for the stream to get to them.
func (s *Stream) sweep() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := 1; i < len(s.queue); i++ {
		if st := s.queue[i]; st.failed != nil && (isClosed(st.failed) || isClosed(st.cancelled)) {
			st.work, st.failed = async.Go(st.work).Wait, nil
		}
	}
	s.sweeping = len(s.queue) > 1
	if s.sweeping {
		time.AfterFunc(sweepInterval, s.sweep)
	}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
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
		s.kicked = false
		for len(s.queue) > 0 && !s.running {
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
	s.queue[0], s.running = nil, false
	if len(s.queue) == 1 {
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

// pushAndUnlock queues st, and on a shared stream waits for it.
func (s *Stream) pushAndUnlock(st *step) error {
	st.waited = s.shared.Load()
	s.push(st)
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

// submit runs work, which puts something on the GPU without waiting, as soon as nothing is
// ahead of it in the queue. It skips the work if the stream has failed by then. It releases
// h, come what may.
func (s *Stream) submit(h *holder, work func() error) error {
	if err := s.lock(); err != nil {
		return h.release(err)
	}
	if len(s.queue) > 0 {
		return s.pushAndUnlock(&step{work: func() error {
			if s.skipAfterFailure() != nil {
				return h.release(nil)
			}
			return h.release(s.enqueue(work))
		}})
	}
	var err error
	if s.skipAfterFailureLocked() == nil {
		err = s.enqueue(work)
	}
	s.mu.Unlock()
	return h.release(err)
}

// enqueue runs work, which leaves something on the driver's stream.
func (s *Stream) enqueue(work func() error) error {
	err := work()
	s.enqueued.Add(1)
	if err == nil && s.shared.Load() {
		err = s.device.gpu.NoteSharedWork(s.handle)
	}
	return err
}
