package runtime

import "time"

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
