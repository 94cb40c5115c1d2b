package runtime

import (
	"errors"
	"fmt"

	"github.com/lbcomm/lbcomm/internal/fault"
)

// pendingFailure returns the first failure since the last Sync. While there is one, buffers
// may hold undefined data, so the stream computes and sends nothing.
func (s *Stream) pendingFailure() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.failure
}

// skipAfterFailure is pendingFailure for work that does not run if there is one.
func (s *Stream) skipAfterFailure() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.skipAfterFailureLocked()
}

func (s *Stream) skipAfterFailureLocked() error {
	if s.failure != nil {
		s.skipped++
		s.skips++
		s.skipping = s.failure
	}
	return s.failure
}

// refuseAfterFailure is skipAfterFailure for a communication call, whose peers must learn
// that it is not coming. The error blames the ranks that the failure blames.
func (s *Stream) refuseAfterFailure() error { return earlier(s.skipAfterFailure()) }

// earlier returns the error of work that failure has kept from running, or nil.
func earlier(failure error) error {
	switch {
	case failure == nil:
		return nil
	case errors.Is(failure, fault.ErrClosed): // which would be untrue of this communicator
		return errors.New("an earlier call on the stream has failed: " + failure.Error())
	default:
		return fmt.Errorf("an earlier call on the stream has failed: %w", failure)
	}
}

// clearFailure lets the stream work again, and returns what was pending.
func (s *Stream) clearFailure() (skipped int, failure error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	skipped, failure = s.skipped, s.failure
	s.failure, s.skipped = nil, 0
	return skipped, failure
}

// takeFailure is clearFailure for the user. It adds a word on what was skipped.
func (s *Stream) takeFailure() error {
	skipped, failure := s.clearFailure()
	if skipped == 0 {
		return failure
	}
	const format = "%w; later work on the stream did not run (%d skipped)"
	op, ok := errors.AsType[*fault.OpError](failure)
	if !ok {
		return fmt.Errorf(format, failure, skipped)
	}
	noted := *op
	noted.Err = fmt.Errorf(format, op.Err, skipped)
	return &noted
}
