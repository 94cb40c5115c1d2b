package runtime

import "time"

// inlineHeuristic decides who runs a queued step. Waking a thread takes longer than a small
// call. So while the user waits right after each call, and thus runs it inline, no thread
// is woken. A timer covers the call after which the user does not wait.
type inlineHeuristic struct {
	pushed time.Time // of the last step; zero once it has been waited for
	streak int       // steps in a row that were waited for promptly
	armed  bool      // the timer is running
}

const (
	promptly    = 50 * time.Microsecond
	longStreak  = 4
	inlineDelay = time.Millisecond
)

// start sees to it that a new step runs. The caller holds s.mu.
func (s *Stream) start() {
	h := &s.inline
	if !h.pushed.IsZero() {
		h.streak = 0
	}
	if h.streak < longStreak {
		s.kick()
	} else if !h.armed {
		h.armed = true
		time.AfterFunc(inlineDelay, func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			h.armed = false
			s.kick()
		})
	}
	h.pushed = time.Now()
}

func (h *inlineHeuristic) noteWait() {
	if h.pushed.IsZero() {
		return
	}
	h.streak++
	if time.Since(h.pushed) > promptly {
		h.streak = 0
	}
	h.pushed = time.Time{}
}
