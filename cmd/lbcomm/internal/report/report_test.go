package report

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/internal/core/meter/trace"
)

func collective(comm uint64, start, end time.Duration) trace.Call {
	return trace.Call{Op: "barrier", Comm: trace.Comm{ID: comm}, Seq: 1, Peer: trace.NoPeer, Start: start, End: end, Wait: end - start}
}

func traceOf(calls ...[]trace.Call) *trace.Trace {
	t := new(trace.Trace)
	for _, c := range calls {
		t.Ranks = append(t.Ranks, trace.Rank{Calls: c, Joined: 1, Left: 1})
	}
	return t
}

func TestBlame(t *testing.T) {
	type calls = []trace.Call
	request, hung := collective(1, 0, 100), collective(1, 10, 110)
	request.Wait, hung.Seq, hung.Err = 30, 2, "timed out"
	first := collective(1, 0, 100)
	first.Err = "timed out"
	absent := traceOf(calls{first}, nil, nil)
	absent.Ranks[0].Comms, absent.Ranks[2].Comms = []uint64{1}, []uint64{1}
	for name, c := range map[string]struct {
		trace   *trace.Trace
		caused  []time.Duration
		culprit int
	}{
		"a partner that was held up passes it on": {traceOf(
			calls{collective(1, 100, 101)}, calls{collective(1, 0, 101), collective(2, 101, 102)}, calls{collective(2, 0, 102)},
		), []time.Duration{200, 1, 0}, 0},
		"ranks that take turns": {traceOf(
			calls{collective(1, 0, 50), collective(2, 100, 100)}, calls{collective(1, 50, 50), collective(2, 50, 100)},
		), []time.Duration{50, 50}, noCulprit},
		"a request counts while its caller is blocked": {traceOf(calls{request}, calls{collective(1, 99, 100)}), []time.Duration{0, 30}, 1},
		"a rank that never came":                       {traceOf(calls{collective(1, 0, 1), hung}, calls{collective(1, 0, 1)}), []time.Duration{0, 100}, 1},
		"a member that made no call at all":            {absent, []time.Duration{0, 0, 100}, 2},
		"a late sender": {traceOf(
			calls{{Op: "recv", Peer: 1, End: 81, Wait: 81}}, calls{{Op: "send", Start: 80, End: 80}, {Op: "send", Start: 90, End: 90}},
		), []time.Duration{0, 80}, 1},
		"a deadlock": {traceOf(
			calls{{Op: "recv", Peer: 1, End: 9, Wait: 9, Err: "x"}}, calls{{Op: "recv", End: 9, Wait: 9, Err: "x"}},
		), []time.Duration{9, 9}, noCulprit},
		"no ranks": {traceOf(), []time.Duration{}, noCulprit},
	} {
		assert.Equal(t, c.caused, assignBlame(c.trace).caused, name)
		r := New("", c.trace)
		assert.Equal(t, c.culprit, r.Culprit, name)
		render(t, r)
	}
}

func TestAHangOutweighsAnEarlierDelay(t *testing.T) {
	hung := trace.Call{Comm: trace.Comm{ID: 1}, Seq: 2, Peer: trace.NoPeer, Start: 60, End: 60, Unfinished: true}
	job := traceOf([]trace.Call{collective(1, 50, 51), hung}, []trace.Call{collective(1, 0, 51)})
	job.Ranks[0].Stalled = 1000
	r := New("", job)
	assert.Equal(t, 1, r.Culprit)
	assert.EqualValues(t, 940, r.Ranks.Rows[0].Caused)
}

func TestNoRankIsBlamedInPlaceOfAnAbsentOne(t *testing.T) {
	job := traceOf([]trace.Call{collective(1, 100, 101)}, []trace.Call{collective(1, 0, 101)}, nil)
	require.Equal(t, 0, New("", job).Culprit)
	job.Ranks[2] = trace.Rank{}
	r := New("", job)
	assert.Equal(t, noCulprit, r.Culprit)
	assert.Equal(t, "These files lack rank 2", r.Verdict)

	job.Ranks[1].Calls = []trace.Call{{Op: "recv", Peer: 2, End: 900, Wait: 900, Err: "lost"}}
	assert.Equal(t, 2, New("", job).Culprit)
}

func render(t *testing.T, r *Report) string {
	var page strings.Builder
	require.NoError(t, r.WriteHTML(&page))
	require.NotContains(t, page.String(), "ZgotmplZ", "the template has refused a value")
	return page.String()
}

func TestNamesStayText(t *testing.T) {
	const name = `</script><img src=x onerror="alert(1)"><!--`
	job := traceOf([]trace.Call{{Op: name, Comm: trace.Comm{Name: name}, Err: name, End: 5}})
	job.Ranks[0].Host, job.Ranks[0].Spans = name, []trace.Interval{{Name: name, End: 9}}
	page := render(t, New(name, job))
	assert.NotContains(t, page, "<img")
	assert.Equal(t, 2, strings.Count(page, "</script>"))
	assert.Contains(t, page, "&lt;/script&gt;&lt;img")
}

func TestALargeTraceIsMergedButAllCounted(t *testing.T) {
	const ranks, each = 500, 400
	job := traceOf(make([][]trace.Call, ranks)...)
	for rank := range job.Ranks {
		for i := range time.Duration(each) {
			job.Ranks[rank].Calls = append(job.Ranks[rank].Calls, collective(uint64(i), 10*i, 10*i+5))
		}
	}
	r := New("", job)
	marks, events := 0, int64(0)
	for _, row := range r.Timeline.Rows {
		for _, m := range row.Calls {
			marks, events = marks+1, events+m[markCount]
		}
	}
	assert.LessOrEqual(t, marks, markBudget)
	assert.EqualValues(t, ranks*each, events)
	assert.EqualValues(t, ranks*each, r.Ops.Rows[0].Calls)
	assert.LessOrEqual(t, len(r.Traffic.Cells), maxCells)
}
