package watch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/lbcomm/lbcomm/internal/core/watch/diagnosis"
	"github.com/lbcomm/lbcomm/internal/core/watch/health"
	"github.com/lbcomm/lbcomm/internal/fault"
)

// DeadlinePassed is the reason of a timeout that a context has set.
const DeadlinePassed = "the context's deadline passed"

// TimedOutAfter is the reason of a timeout that the communicator has set.
func TimedOutAfter(limit time.Duration) string { return fmt.Sprintf("timed out after %v", limit) }

// DiagnoseTimeout finds who kept collective seq waiting, or that the ranks disagree on it.
// awaited is the rank that it was blocked on, if any.
func (w *Watcher) DiagnoseTimeout(seq uint64, why string, awaited []int) *fault.Fault {
	// In a large communicator, word of the straggler may not have come this far, or be stale.
	var reports []diagnosis.Report
	for ranks := append(w.RanksToAsk(awaited), w.Rank); ranks != nil && w.isSoundAfter(0); ranks = diagnosis.Leads(seq, reports) {
		reports = diagnosis.Merge(reports, w.Survey(health.Question{Seq: seq}, ranks))
	}
	if awaited == nil {
		awaited = []int{w.Rank}
	}
	suspects := w.Suspects(seq, reports)
	return cmp.Or(diagnosis.Mismatch(seq, reports), Timeout(why, suspects, awaited))
}

// DiagnoseAbsence finds the members that have kept a communicator from its first call, because
// they have not made it. To those ranks it is unknown, as one that they have closed would be.
func (w *Watcher) DiagnoseAbsence(why string) *fault.Fault {
	reports := w.Survey(health.Question{Seq: 1}, w.Others())
	for i := range reports {
		if r := &reports[i]; r.Closed {
			r.Presence = diagnosis.Present
		}
	}
	return Timeout(why, diagnosis.Suspects(1, reports), w.Others())
}

// DiagnoseSendTimeout finds why a peer has not received a message that it knows of.
func (w *Watcher) DiagnoseSendTimeout(why string, peer int) *fault.Fault {
	return Timeout(why, w.Suspects(0, w.Survey(health.Question{}, []int{peer})), []int{peer})
}

// Among returns the suspects that are one of the ranks.
func Among(suspects []diagnosis.Suspect, ranks []int) []diagnosis.Suspect {
	return slices.DeleteFunc(slices.Clone(suspects), func(s diagnosis.Suspect) bool { return !slices.Contains(ranks, s.Rank) })
}

// Timeout blames the suspects or, if there are none, the ranks that were awaited.
func Timeout(why string, suspects []diagnosis.Suspect, awaited []int) *fault.Fault {
	if ranks, accusation := diagnosis.Accuse(suspects); ranks != nil {
		return fault.New(fault.TimedOut, ranks, "%s: %s", why, accusation)
	}
	if awaited == nil {
		return fault.New(fault.TimedOut, nil, "%s", why)
	}
	slices.Sort(awaited)
	return fault.New(fault.TimedOut, awaited, "%s while waiting for %s", why, fault.RankList(awaited))
}

// Interruption is the fault of a rank whose context has ended. deed completes "rank 3 …".
func Interruption(ctx context.Context, rank int, deed string) *fault.Fault {
	kind := fault.Canceled
	if IsPastDeadline(ctx) {
		kind = fault.TimedOut
	}
	cause := context.Cause(ctx)
	return fault.New(kind, []int{rank}, "rank %d %s: %v", rank, deed, cause).Because(cause)
}

// The deeds of an Interruption.
const (
	Cancelled = "cancelled the call"
	TooLate   = "made the call with a context that had ended"
)

// IsPastDeadline reports whether ctx has ended by its deadline.
func IsPastDeadline(ctx context.Context) bool { return errors.Is(ctx.Err(), context.DeadlineExceeded) }
