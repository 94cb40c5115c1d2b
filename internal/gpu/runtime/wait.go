package runtime

import (
	"cmp"

	"github.com/lbcomm/lbcomm/internal/gpu"
	"github.com/lbcomm/lbcomm/internal/gpu/driver"
)

// Wait makes later work on s wait for what has been put on other so far, and
// take on its failure, if no Sync has reported that yet.
func (s *Stream) Wait(other *Stream) error {
	if s == other {
		_, err := s.usable()
		return err
	}
	m, err := other.mark()
	if err != nil {
		return err
	}
	if err := s.lockUncaptured(); err != nil {
		<-m.step.passed()
		return cmp.Or(err, m.close())
	}
	if m.step == nil && len(s.queue) == 0 {
		defer s.mu.Unlock()
		if s.shared.Load() { // the other library's work cannot be skipped, so its caller must know now
			return cmp.Or(m.failure, m.holdBack(s))
		}
		s.failure = cmp.Or(s.failure, m.failure)
		return m.holdBack(s)
	}
	return s.pushAndUnlock(&step{work: func() error {
		<-m.step.passed()
		return cmp.Or(m.failure, m.holdBack(s))
	}})
}

// A mark is a place in a stream.
type mark struct {
	gpu  *gpu.Context
	step *step // sets the rest, or nil if they were set at once

	event   driver.Event // 0 if none was needed, or none could be made
	err     error        // of recording it
	failure error        // the stream's, up to there
}

// mark returns the present end of s.
func (s *Stream) mark() (*mark, error) {
	if err := s.lockUncaptured(); err != nil {
		return nil, err
	}
	defer s.mu.Unlock()
	m := &mark{gpu: s.device.gpu}
	if len(s.queue) == 0 {
		m.record(s, s.failure)
		return m, nil
	}
	m.step = s.push(&step{work: func() error {
		m.record(s, s.pendingFailure())
		return nil
	}})
	s.kick()
	return m, nil
}

func (m *mark) record(s *Stream, failure error) {
	m.failure = failure
	if s.knownIdle() { // an event would cost the next call on the waiting stream more than the call itself
		return
	}
	m.event, m.err = m.gpu.NewEvent()
	if m.err == nil {
		m.err = m.gpu.Record(m.event, s.handle)
	}
}

// holdBack makes the GPU's later work on s wait for m, which it closes.
func (m *mark) holdBack(s *Stream) error {
	err := m.err
	if err == nil && m.event != 0 {
		err = s.enqueue(func() error { return s.device.gpu.WaitEvent(s.handle, m.event) })
	}
	return cmp.Or(err, m.close())
}

func (m *mark) close() error {
	if m.event == 0 {
		return nil
	}
	return m.gpu.CloseEvent(m.event)
}
