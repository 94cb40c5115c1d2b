package watch

import (
	"cmp"
	"slices"
	"time"

	"github.com/lbcomm/lbcomm/internal/core/watch/diagnosis"
)

// Notes are the watchdog's notes on one call. The zero value is a call that it has not seen.
type Notes struct {
	Since     time.Time // when it first saw the call
	advanced  time.Time // and when it last saw it advance
	milestone int
	warned    bool
}

// Observe notes that the call has come as far as milestone, and reports whether it has
// stood still since the last look.
func (n *Notes) Observe(milestone int, now time.Time) (stalled bool) {
	if n.Since.IsZero() {
		n.Since, n.advanced = now, now
	}
	if milestone != n.milestone {
		n.milestone, n.advanced = milestone, now
	}
	return n.advanced.Before(now)
}

// IsStalled reports whether the call has been seen to stand still for a tick.
func (n *Notes) IsStalled() bool { return !n.advanced.IsZero() && time.Since(n.advanced) >= Tick }

// TakeWarning reports whether the call has waited as long as a positive limit. It does so once.
func (n *Notes) TakeWarning(limit time.Duration) bool {
	if limit <= 0 || n.warned || time.Since(n.Since) < limit {
		return false
	}
	n.warned = true
	return true
}

// A StallCheck is a waiting rank asking its peers why. That finds the mismatches that no
// frame reveals, the ranks that have closed, and the stragglers. It is repeated while the wait lasts.
type StallCheck struct {
	Suspects []diagnosis.Suspect // as the latest one found

	running  bool
	outdated bool      // the wait that it runs for has ended
	next     time.Time // zero until the first has ended
}

// IsDue reports whether it is time for another.
func (c *StallCheck) IsDue(now time.Time) bool { return !c.running && !now.Before(c.next) }

// Begin notes that the questions are on their way.
func (c *StallCheck) Begin() { c.running, c.outdated = true, false }

// End notes the outcome for a wait that began at since, and reports whether that wait goes on.
func (c *StallCheck) End(suspects []diagnosis.Suspect, since time.Time) (waiting bool) {
	c.running = false
	if !c.outdated {
		c.Suspects, c.next = suspects, time.Now().Add(min(time.Since(since)/2, time.Second))
	}
	return !c.outdated
}

// Reset forgets a wait that has ended.
func (c *StallCheck) Reset() { *c = StallCheck{running: c.running, outdated: c.running} }

// A rank begins checksPerTick stall checks on average, and up to maxChecks at once.
const checksPerTick, maxChecks = 2, 128

// A Budget keeps a rank with very many waiting communicators from spending its time on
// stall checks. The zero value is full.
type Budget struct {
	spent int
	due   []dueCheck
}

type dueCheck struct {
	next, since time.Time
	begin       func()
}

// Request asks for a check that is due, of a wait that began at since.
func (b *Budget) Request(c *StallCheck, since time.Time, begin func()) {
	b.due = append(b.due, dueCheck{c.next, since, begin})
}

// Grant ends a tick, and begins as many of the requested checks as there is budget for. A new
// wait is the likeliest to show something, so the newest that have had no check come first.
// The check that is longest overdue is begun in any case.
func (b *Budget) Grant() {
	b.spent = max(0, b.spent-checksPerTick)
	if affordable := maxChecks - b.spent; len(b.due) > affordable {
		slices.SortFunc(b.due, func(x, y dueCheck) int { return cmp.Or(x.next.Compare(y.next), y.since.Compare(x.since)) })
		if repeated := slices.IndexFunc(b.due, func(d dueCheck) bool { return !d.next.IsZero() }); repeated >= affordable {
			b.due[affordable-1] = b.due[repeated]
		}
		clear(b.due[affordable:])
		b.due = b.due[:affordable]
	}
	for _, d := range b.due {
		d.begin()
	}
	b.spent += len(b.due)
	clear(b.due)
	b.due = b.due[:0]
}

// Refill follows a check that has found something, as the others may then too.
func (b *Budget) Refill() { b.spent = 0 }
