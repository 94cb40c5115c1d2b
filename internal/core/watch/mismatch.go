package watch

import (
	"cmp"
	"time"

	"github.com/lbcomm/lbcomm/internal/core/watch/diagnosis"
	"github.com/lbcomm/lbcomm/internal/core/watch/health"
	"github.com/lbcomm/lbcomm/internal/fault"
)

// ReportMismatch returns once the communicator has failed because this rank and a peer
// disagree on call seq. Many ranks may notice at once, and the diagnosis takes a question
// to every member, so all leave it to the first member that answers.
func (w *Watcher) ReportMismatch(seq uint64, peer int) {
	dispute := health.Question{Seq: seq, Disputed: []int{w.Rank, peer}}
	candidates, pause := w.Members, time.Duration(0)
	for len(candidates) > 0 && w.isSoundAfter(pause) {
		pause = Tick
		if w.Survey(dispute, candidates[:1])[0].Presence != diagnosis.Present {
			candidates, pause = candidates[1:], 0
		}
	}
}

// DiagnoseMismatch asks every member how it made call seq, on which two ranks disagree.
func (w *Watcher) DiagnoseMismatch(seq uint64, disputed []int) *fault.Fault {
	var reports []diagnosis.Report
	deadline := time.Now().Add(w.Patience.Latecomers)
	for ranks, pause := w.Members, time.Millisecond; ranks != nil && w.isSoundAfter(pause); pause = 10 * time.Millisecond {
		silent := diagnosis.CountSilent(reports)
		reports = diagnosis.Merge(reports, w.Survey(health.Question{Seq: seq}, ranks))
		if diagnosis.CountSilent(reports) < silent { // they are slow, not frozen
			deadline = time.Now().Add(w.Patience.Latecomers)
		}
		if time.Now().After(deadline) {
			break
		}
		ranks = diagnosis.Unsettled(reports)
	}
	return cmp.Or(diagnosis.Mismatch(seq, reports), diagnosis.Dispute(seq, disputed, reports))
}
