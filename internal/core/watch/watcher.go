// Package watch finds out why a communicator's calls do not end. It keeps a flight
// recorder of them, notices stalls, asks the other ranks what they are doing, and
// turns their answers into a fault that names the ranks to blame. It moves no data.
package watch

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/lbcomm/lbcomm/internal/core/watch/diagnosis"
	"github.com/lbcomm/lbcomm/internal/core/watch/health"
	"github.com/lbcomm/lbcomm/internal/fault"
)

// Tick is how often the watchdog looks. Calls set no timer, so a timeout fires up to two ticks late.
const Tick = 100 * time.Millisecond

// AskAllUpTo is the largest communicator in which a rank that waits asks all the others. In
// a larger one it asks the rank that it waits for, which passes on what it knows.
const AskAllUpTo = 16

// Patience limits the waits of a diagnosis. A zero field has its default.
type Patience struct {
	// Answer is how long a rank has to answer before it counts as silent. One that
	// shows signs of life has busyPatience times as long.
	Answer time.Duration
	// Latecomers is how long the diagnosis of a mismatch waits for ranks that have
	// not reached the call, since it takes them to know who the minority is.
	Latecomers time.Duration
}

// OrDefault fills the zero fields.
func (p Patience) OrDefault() Patience {
	return Patience{cmp.Or(p.Answer, 400*time.Millisecond), cmp.Or(p.Latecomers, 700*time.Millisecond)}
}

// Peers reaches the job's ranks, as a health.Monitor does.
type Peers interface {
	Ask(ctx context.Context, rank int, q health.Question) health.Answer
	Tell(rank int, q *health.Question)
	IsSlow(rank int) bool
}

// Subject is the communicator that a Watcher serves, on this rank.
type Subject interface {
	// Adopt takes over a fault that another rank has reported.
	Adopt(f *fault.Fault)
	HasFailed() bool
}

// Job is what a rank's Watchers share.
type Job struct {
	Context   context.Context // ends with the rank
	Rank      int
	Peers     Peers
	LocalPIDs map[int]int // of the node's ranks
	Patience  Patience
	Logger    *zap.Logger
	WarnAfter time.Duration // not positive for never
}

// A Watcher asks the ranks of one communicator about its calls. Ranks are numbered as in the
// world. Methods that ask block, and call the Subject, so the caller holds no lock.
type Watcher struct {
	*Job
	ID      uint64 // the communicator's, on all its ranks
	Subject Subject
	// Members and their Contexts are set before anything is asked.
	Members  []int
	Contexts []uint32

	mu     sync.Mutex
	closed map[int]lastCalls // by rank
}

// Others returns the members but this rank.
func (w *Watcher) Others() []int {
	return slices.DeleteFunc(slices.Clone(w.Members), func(rank int) bool { return rank == w.Rank })
}

// RanksToAsk returns whom to ask about a collective that waits for the given ranks.
func (w *Watcher) RanksToAsk(awaited []int) []int {
	if len(w.Members) <= AskAllUpTo {
		return w.Others()
	}
	return slices.Clone(awaited)
}

// Survey puts a question to ranks, all at once, and has the Subject adopt any failure
// that they know of. The reports are in ascending order of rank.
func (w *Watcher) Survey(q health.Question, ranks []int) []diagnosis.Report {
	q.Comm = w.ID
	reports := make([]diagnosis.Report, len(ranks))
	var questions sync.WaitGroup
	for i, rank := range slices.Sorted(slices.Values(ranks)) {
		questions.Go(func() { reports[i] = w.ask(rank, q) })
	}
	questions.Wait()
	for i := range reports {
		if r := &reports[i]; r.Presence == diagnosis.Departed {
			r.Call = w.recallClosed(r.Rank, q.Seq)
		}
	}
	return reports
}

func (w *Watcher) ask(rank int, q health.Question) diagnosis.Report {
	if q.Seq == 0 {
		if member := slices.Index(w.Members, rank); member >= 0 {
			q.Context = w.Contexts[member]
		}
	}
	r := w.askPatiently(w.Context, rank, q).Report
	if r.Fault != nil {
		w.Subject.Adopt(r.Fault)
	}
	// The rank passes on what it last found, which may be from before this one made the call.
	r.Suspects = slices.DeleteFunc(slices.Clone(r.Suspects), func(s diagnosis.Suspect) bool {
		return s.Rank == w.Rank || slices.Contains(s.Behind, w.Rank)
	})
	return r
}

// Suspects returns the ranks that keep call seq waiting, after asking those that keep
// them waiting in turn. seq is 0 for a message.
func (w *Watcher) Suspects(seq uint64, reports []diagnosis.Report) []diagnosis.Suspect {
	diagnosis.Follow(reports, w.Rank, func(rank int) diagnosis.Report {
		return w.Survey(health.Question{Seq: seq}, []int{rank})[0]
	})
	return diagnosis.Suspects(seq, reports)
}

// Warn logs that a call is still waiting, and for whom.
func (j *Job) Warn(call string, suspects []diagnosis.Suspect, waited time.Duration) {
	text := call + " is still waiting"
	if _, why := diagnosis.Accuse(suspects); why != "" {
		text += ": " + why
	}
	j.Logger.Warn(text, zap.Duration("waited", waited.Round(Tick)))
}

// isSoundAfter waits, and reports whether the communicator has still not failed.
func (w *Watcher) isSoundAfter(pause time.Duration) bool {
	select {
	case <-time.After(pause):
	case <-w.Context.Done():
	}
	return !w.Subject.HasFailed()
}
