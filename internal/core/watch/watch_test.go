package watch

import (
	"cmp"
	"context"
	"os"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/core/watch/diagnosis"
	"github.com/lbcomm/lbcomm/internal/core/watch/health"
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/fault"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

// ranks is a job whose members answer from a table. One that is not in it is frozen.
type ranks struct {
	reports map[int]diagnosis.Report
	told    []*health.Question
	lags    map[int]time.Duration // of the ranks that are slow

	mu    sync.Mutex
	asked []int
	fault *fault.Fault
}

func (r *ranks) Ask(ctx context.Context, rank int, _ health.Question) health.Answer {
	r.mu.Lock()
	r.asked = append(r.asked, rank)
	r.mu.Unlock()
	report, answers := r.reports[rank]
	var answered <-chan time.Time
	if answers {
		answered = time.After(r.lags[rank])
	}
	select {
	case <-answered:
	case <-ctx.Done():
		report = diagnosis.Report{Presence: diagnosis.Silent}
	}
	report.Rank = rank
	return health.Answer{Report: report}
}

func (r *ranks) IsSlow(rank int) bool { return r.lags[rank] > 0 }

func (r *ranks) Tell(_ int, q *health.Question) { r.told = append(r.told, q) }

func (r *ranks) Adopt(f *fault.Fault) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.fault = f
}

func (r *ranks) HasFailed() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.fault != nil
}

// watcher returns rank 0's Watcher in a communicator of that size.
func (r *ranks) watcher(t *testing.T, size int) *Watcher {
	w := &Watcher{Job: &Job{Context: t.Context(), Peers: r, Patience: Patience{}.OrDefault()}, Subject: r, Contexts: make([]uint32, size)}
	for rank := range size {
		w.Members = append(w.Members, rank)
	}
	return w
}

func broadcastOf(count int) call.Signature {
	return call.Signature{Verb: call.Broadcast, Type: elem.Int32, Count: count}
}

func in(s call.Signature) diagnosis.Report {
	return diagnosis.Report{Entered: true, Waiting: true, Call: &diagnosis.Call{Signature: s, Site: "train.go:1"}}
}

func TestTimeoutBlamesStragglersAndFrozenRanks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		job := &ranks{reports: map[int]diagnosis.Report{0: in(broadcastOf(1)), 1: in(broadcastOf(1)), 2: {}}}
		f := job.watcher(t, 4).DiagnoseTimeout(5, "timed out", []int{1})
		assert.Equal(t, []int{2, 3}, f.Ranks)
		assert.Equal(t, "timed out: rank 2 is alive but has not entered call #5; rank 3 is not responding", f.Text)
	})
}

func TestSlowRanksAreWaitedForAndCalledAlive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		job := &ranks{
			reports: map[int]diagnosis.Report{0: in(broadcastOf(1)), 1: {}, 2: {}},
			lags:    map[int]time.Duration{1: time.Second, 2: time.Hour},
		}
		assert.Equal(t, "timed out: rank 1 is alive but has not entered call #5; rank 2 is alive but too busy to answer; rank 3 is not responding",
			job.watcher(t, 4).DiagnoseTimeout(5, "timed out", []int{1}).Text)
	})
}

func TestRankInThisProcessIsNeverTakenForFrozen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := (&ranks{reports: map[int]diagnosis.Report{0: in(broadcastOf(1))}}).watcher(t, 2)
		w.LocalPIDs = map[int]int{0: os.Getpid(), 1: os.Getpid()}
		assert.Equal(t, "timed out: rank 1 is alive but too busy to answer", w.DiagnoseTimeout(5, "timed out", []int{1}).Text)
	})
}

func TestLargeCommunicatorFollowsTheWaitsAndAsksFewRanks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		waitsFor9 := in(broadcastOf(1))
		waitsFor9.Awaits = []int{9}
		job := &ranks{reports: map[int]diagnosis.Report{0: in(broadcastOf(1)), 4: waitsFor9, 9: {}}}
		assert.Equal(t, []int{9}, job.watcher(t, 1000).DiagnoseTimeout(5, "timed out", []int{4}).Ranks)
		assert.ElementsMatch(t, []int{0, 4, 9}, job.asked)
	})
}

func TestRankDoesNotSuspectItselfOnAnothersWord(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		frozen, earlier := diagnosis.Suspect{Rank: 7, Why: diagnosis.NotResponding}, in(broadcastOf(1))
		earlier.Suspects = []diagnosis.Suspect{
			{Rank: 0, Why: "is alive but has not entered call #5"},
			{Rank: 3, Why: "is alive but has not entered call #5: that waits for rank 0", Behind: []int{0}},
			frozen,
		}
		w := (&ranks{reports: map[int]diagnosis.Report{1: earlier}}).watcher(t, 20)
		assert.Equal(t, []diagnosis.Suspect{frozen}, w.Suspects(5, w.Survey(health.Question{Seq: 5}, []int{1})))
	})
}

func TestMismatchCountsTheCallOfARankThatHasClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		job := &ranks{reports: map[int]diagnosis.Report{0: in(broadcastOf(1)), 1: in(broadcastOf(2)), 2: {Presence: diagnosis.Departed}}}
		w := job.watcher(t, 3)
		assert.Equal(t, []int{0, 1}, w.DiagnoseMismatch(2, []int{0, 1}).Ranks, "a tie")

		var recorder Recorder
		for seq, s := range []call.Signature{{Verb: call.Barrier}, broadcastOf(2), broadcastOf(3)} {
			recorder.Add(uint64(seq+1), &call.Valid{Signature: s, Digest: s.Hash()})
		}
		w.TellLastCalls(&recorder, 3, []int{0})
		require.Len(t, job.told, 1)
		assert.Len(t, job.told[0].LastCalls, 2, "all ranks agreed on the barrier")
		w.NoteLastCalls(2, job.told[0])
		assert.Equal(t, []int{0}, w.DiagnoseMismatch(2, []int{0, 1}).Ranks)
		mine := broadcastOf(1)
		rank, found := w.ClosedDissenter(2, &mine)
		assert.True(t, found)
		assert.Equal(t, 2, rank)
	})
}

func TestMismatchIsLeftToTheFirstRankThatAnswers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		found := fault.New(fault.Mismatch, []int{3}, "found by rank 1")
		job := &ranks{reports: map[int]diagnosis.Report{0: {Presence: diagnosis.Departed}, 1: {Fault: found}}}
		job.watcher(t, 4).ReportMismatch(2, 3)
		assert.Same(t, found, job.fault)
		assert.Equal(t, []int{0, 1}, job.asked)
	})
}

func TestCallHasStalledOnceItStandsStillBetweenTwoLooks(t *testing.T) {
	var n Notes
	now := time.Now()
	for i, step := range []struct {
		milestone int
		stalled   bool
	}{{0, false}, {0, true}, {1, false}, {1, true}} {
		assert.Equal(t, step.stalled, n.Observe(step.milestone, now.Add(time.Duration(i)*Tick)))
	}
}

func TestBudgetServesNewWaitsFirstAndStarvesNone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var budget Budget
		checks, since, begun := make([]StallCheck, 1001), make([]time.Time, 1001), make([]int, 1001)
		tick := func(waiting int) (n int) {
			time.Sleep(Tick)
			for i := range checks[:waiting] {
				since[i] = cmp.Or(since[i], time.Now())
				if c := &checks[i]; c.IsDue(time.Now()) {
					budget.Request(c, since[i], func() {
						c.Begin()
						c.End(nil, since[i])
						begun[i]++
						n++
					})
				}
			}
			budget.Grant()
			return n
		}
		assert.Equal(t, maxChecks, tick(1000))
		assert.Equal(t, checksPerTick, tick(1000))
		tick(1001)
		assert.Equal(t, 1, begun[1000])
		assert.Equal(t, 2, slices.Max(begun))
		for range 1000 {
			tick(1001)
		}
		assert.Positive(t, slices.Min(begun))
	})
}
