package meter

import (
	"time"

	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/core/meter/trace"
)

// Two readings of the clock cost a third of a small call. So the head of such a call, which
// is all that comes before it blocks or is left to the background, is timed only now and
// then, and each sample stands for the calls up to the next.
const (
	// maxUntimed is how many calls a sample stands for, once a verb is in steady
	// use. The period is prime, so as not to keep step with the program's loops.
	maxUntimed = 60
	// maxHead keeps a sample that lost its core from being multiplied.
	maxHead = 20 * time.Microsecond
)

// A sampler estimates the heads of one verb's small calls.
type sampler struct {
	untimed, gap int32 // calls to go until the next sample, and after that one
	head         time.Duration
}

// Timing is what the clock, trace.Now, has said of a call. It is zero for one that is untimed so far.
type Timing struct {
	Began, Ended time.Duration
	Waited       time.Duration // while its caller was blocked and nothing moved
	idleSince    time.Duration // 0 unless that is so now
	isSample     bool
}

// IsTimed reports whether the clock has been read for the call.
func (t *Timing) IsTimed() bool { return t.Began != 0 }

// TimeAll has no more calls go untimed, as a trace needs.
func (m *Meter) TimeAll() { m.exact, m.samplers = true, [call.NumVerbs]sampler{} }

// Skip reports whether a call whose head is sure to be short may go untimed. If not, Begin follows.
func (m *Meter) Skip(verb call.Verb) bool {
	s := &m.samplers[verb]
	if s.untimed == 0 {
		return false
	}
	s.untimed--
	return true
}

// Begin starts the clock of a call. short says that its head is sure to be so.
func (m *Meter) Begin(t *Timing, verb call.Verb, short bool) {
	t.Began, t.isSample = trace.Now(), short && !m.exact
	if t.isSample {
		s := &m.samplers[verb]
		s.untimed, s.gap = s.gap, min(s.gap+1, maxUntimed)
	}
}

// EndHead says that the call goes on beyond its head. From here on it is timed.
func (m *Meter) EndHead(t *Timing, verb call.Verb, now time.Duration) {
	s := &m.samplers[verb]
	if t.isSample {
		s.head, t.isSample = min(now-t.Began, maxHead), false
	} else if !t.IsTimed() {
		t.Began = max(1, now-s.head)
	}
}

// Stop ends a call that is timed.
func (m *Meter) Stop(t *Timing, verb call.Verb, now time.Duration) {
	m.EndHead(t, verb, now)
	t.Resume(now)
	t.Ended = now
}

// Idle notes that the call's caller has found nothing to do.
func (t *Timing) Idle(now time.Duration) {
	t.Resume(now)
	t.idleSince = now
}

// Resume takes back Idle.
func (t *Timing) Resume(now time.Duration) {
	if t.idleSince != 0 {
		t.Waited, t.idleSince = t.Waited+now-t.idleSince, 0
	}
}

// A Clock is trace.Now for events that come in quick succession, of which several can share a reading.
type Clock struct {
	now          time.Duration
	shared, left int // by how many events now may be shared, and how many of those have yet to come
}

// Events that are less than quickEvent apart on average share readings, up to maxShared of them.
const quickEvent, maxShared = 500 * time.Nanosecond, 32

// Recent returns the time, or in a run of quick events an earlier one's.
func (c *Clock) Recent() time.Duration {
	if c.left == 0 {
		c.read()
	}
	c.left--
	return c.now
}

func (c *Clock) read() {
	now := trace.Now()
	if now-c.now < time.Duration(c.shared)*quickEvent {
		c.shared = min(4*c.shared, maxShared)
	} else {
		c.shared = 1
	}
	c.now, c.left = now, c.shared
}

// Expire says that time may have passed.
func (c *Clock) Expire() { c.left = 0 }
