package rendezvous

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/lbcomm/lbcomm/internal/fault"
	"github.com/lbcomm/lbcomm/internal/jobenv"
)

// A restarted rank registers as it did the first time, also if it is the coordinator, and
// learns from the survivors that the job is healing. From then on a loss fails only the
// meeting: all come again. If no survivor is left, the job starts afresh.

// Generation is one of the worlds that a job has had. The zero value is none.
type Generation struct {
	Began  int64 // the Unix time in nanoseconds of the job's first world, which tells a fresh start from the run before it
	Number int   // how often the job has been healed
}

// Next returns the generation that follows g.
func (g Generation) Next() Generation {
	if g == (Generation{}) {
		return Generation{Began: time.Now().UnixNano()}
	}
	return Generation{g.Began, g.Number + 1}
}

func (g Generation) isBefore(other Generation) bool {
	return cmp.Or(cmp.Compare(g.Began, other.Began), cmp.Compare(g.Number, other.Number)) < 0
}

func (r *Registration) isSurvivor() bool { return r.Past != Generation{} }

// afterExit returns the failure of a meeting whose launcher has seen a rank end, or nil. One that
// heals waits for that rank. If that is known to be in vain, it ends now as it would at its deadline.
func afterExit(exit jobenv.Exit, healing bool) *failure {
	switch {
	case !healing:
		return failf(fault.PeerLost, []int{exit.Rank}, "%v before all ranks had joined", exit)
	case exit.Final:
		return failf(fault.TimedOut, []int{exit.Rank}, "%v, so it will not join by any deadline", exit)
	}
	return nil
}

// visitHolder is for a rank 0 that finds the Point taken. If a rank 0 that heals this job has it, the
// result says whether to meet again, or that this process is one too many. Otherwise it is nil.
func (m Meeting) visitHolder(ctx context.Context) *Error {
	m.Self.Visiting, m.Exits = true, nil
	searching, cancel := context.WithTimeout(ctx, grace)
	defer cancel()
	conn, failed := search(searching, m)
	if failed != nil {
		return nil
	}
	_, failed = m.exchange(ctx, conn)
	if errors.Is(failed, errUnwelcomed) {
		return nil
	}
	if failed.Kind != fault.Invalid { // the holder has given up, which need not end the job
		failed.Again = true
	}
	return failed
}

// beginHealing follows the news that the job has run before.
func (c *coordinator) beginHealing() {
	if c.healing {
		return
	}
	c.healing = true
	for _, g := range c.clients {
		c.welcome(g)
	}
	if c.fault != nil { // it may be one that healing forgives, and otherwise recurs
		c.fault.Again = true
	}
}

// turnAwayOutdated follows a survivor's registration. It refuses that survivor if
// it has missed a generation, or else the others if they have.
func (c *coordinator) turnAwayOutdated(g *client) {
	if g.Past.isBefore(c.past) {
		g.turnAway(c.past)
		return
	}
	if g.Past == c.past {
		return
	}
	c.past = g.Past
	for _, other := range c.clients {
		if other.isSurvivor() && other.Past.isBefore(c.past) && other.refusal == nil {
			other.turnAway(c.past)
			c.fault = &failure{Kind: fault.PeerLost, Ranks: other.refusal.Ranks, Text: other.refusal.Text, Again: true}
		}
	}
}

func (g *client) turnAway(latest Generation) {
	since := fmt.Sprintf("is of generation %d, and the job has gone on to generation %d", g.Past.Number, latest.Number)
	if g.Past.Began != latest.Began {
		since = "is of an earlier run, and the job has started afresh"
	}
	g.refusal = failf(fault.Invalid, []int{g.Rank}, "rank %d (%v) %s without it", g.Rank, g.entry, since)
	g.send(reply{Failure: g.refusal})
}

// chooseBetween gives a rank that two processes claim to the survivor, or else to the first. The other
// hears of that only if the meeting succeeds, since it may be the successor of one that has just died.
func (c *coordinator) chooseBetween(first *entry, second *client) {
	refusal := claimedTwice(first, second.entry)
	if first.isSurvivor() || !second.isSurvivor() {
		second.refusal = refusal
		return
	}
	c.roster[first.Rank] = second.entry
	for _, g := range c.clients {
		if g.entry == first {
			g.refusal = refusal
		}
	}
}
