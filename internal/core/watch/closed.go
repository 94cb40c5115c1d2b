package watch

import (
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/core/watch/diagnosis"
	"github.com/lbcomm/lbcomm/internal/core/watch/health"
)

// lastCalls is the closed-peer log of one rank: its latest collectives before it closed the
// communicator. A call with a root can succeed there before another rank finds that they
// disagree, and the diagnosis then needs an answer from a rank that can no longer be asked.
type lastCalls struct {
	newest uint64
	calls  []call.Signature // newest first
}

func (l lastCalls) recall(seq uint64) *diagnosis.Call {
	if age := l.newest - seq; age < uint64(len(l.calls)) {
		return &diagnosis.Call{Signature: l.calls[age]}
	}
	return nil
}

// TellLastCalls tells ranks about this one's collectives up to newest, since the last that
// all members are known to have agreed on. It does not block.
func (w *Watcher) TellLastCalls(r *Recorder, newest uint64, ranks []int) {
	q := &health.Question{Comm: w.ID, Seq: newest}
	for c := r.Recall(newest); c != nil && c.Verb.Rooted(); c = r.Recall(newest - uint64(len(q.LastCalls))) {
		q.LastCalls = append(q.LastCalls, c.Signature)
	}
	if q.LastCalls == nil {
		return
	}
	for _, rank := range ranks {
		w.Peers.Tell(rank, q)
	}
}

// NoteLastCalls keeps what a rank's TellLastCalls has sent.
func (w *Watcher) NoteLastCalls(from int, q *health.Question) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closed == nil {
		w.closed = make(map[int]lastCalls)
	}
	w.closed[from] = lastCalls{q.Seq, q.LastCalls}
}

func (w *Watcher) recallClosed(rank int, seq uint64) *diagnosis.Call {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.closed[rank].recall(seq)
}

// ClosedDissenter returns a rank that has closed after making call seq otherwise than this one.
func (w *Watcher) ClosedDissenter(seq uint64, mine *call.Signature) (rank int, found bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for rank, last := range w.closed {
		if c := last.recall(seq); c != nil && c.Signature != *mine {
			return rank, true
		}
	}
	return 0, false
}
