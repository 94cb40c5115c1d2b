package trace

import "time"

// An identity is the same in the note of an unfinished call and in its end.
type identity struct {
	op        string
	comm, seq uint64
	start     time.Duration
}

func (c *Call) identity() identity { return identity{c.Op, c.Comm.ID, c.Seq, c.Start} }

// minReminderGap is the least time from a call's start to a reminder, and between two.
const minReminderGap = time.Second

// A stall times the reminders that a rank is still in an unfinished call. Without
// them the trace of a job that hung would end where the hang began. They grow
// rarer, so that a day's hang takes about fifty.
type stall struct {
	calls       map[identity]bool // those that are unfinished
	since, last time.Duration     // the start of the latest, and that or the last reminder
}

func (s *stall) observe(c *Call) {
	if !c.Unfinished {
		delete(s.calls, c.identity())
		return
	}
	if s.calls == nil {
		s.calls = make(map[identity]bool)
	}
	s.calls[c.identity()], s.since, s.last = true, c.Start, c.Start
}

// remind reports whether a reminder is due, and takes it as given.
func (s *stall) remind(now time.Duration) bool {
	if len(s.calls) == 0 || now-s.last < max(minReminderGap, (s.last-s.since)/4) {
		return false
	}
	s.last = now
	return true
}
