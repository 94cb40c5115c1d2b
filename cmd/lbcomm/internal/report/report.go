// Package report turns a trace into one HTML page that needs no other file.
package report

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/lbcomm/lbcomm/internal/core/meter/trace"
	"github.com/lbcomm/lbcomm/internal/runs"
)

// noCulprit is the Culprit of a job in which no rank stands out.
const noCulprit = -1

// Report is what a trace shows.
type Report struct {
	Title           string
	Size, Hosts     int
	Calls           int
	Length          time.Duration
	Truncated       bool
	Culprit         int
	Verdict, Reason string

	Ranks       table[rankRow]
	LongestWait time.Duration // of those in Ranks, caused or suffered
	Ops         table[*opRow]
	Spans       table[*spanRow]
	Troubles    table[trouble]
	Traffic     trafficMap
	Timeline    *timeline
}

// New analyses t. It extends t's unfinished calls to the end of the trace.
func New(title string, t *trace.Trace) *Report {
	whole := extent(t)
	r := &Report{Title: title, Size: len(t.Ranks), Length: whole.length(), Truncated: t.Truncated}
	hosts := make(map[string]bool)
	for _, rank := range t.Ranks {
		r.Calls += len(rank.Calls)
		if rank.Joined > 0 {
			hosts[rank.Host] = true
		}
		for i := range rank.Calls {
			if c := &rank.Calls[i]; c.Unfinished {
				c.End, c.Wait = whole.to, whole.to-c.Start
			}
		}
	}
	r.Hosts = len(hosts)

	b := assignBlame(t)
	r.Ranks = topRows(rankRows(t, b), func(row rankRow) time.Duration { return row.Caused })
	for _, row := range r.Ranks.Rows {
		r.LongestWait = max(r.LongestWait, row.Caused, row.Waited)
	}
	r.judge(b)
	r.allowForAbsent(t)
	r.Ops, r.Spans, r.Troubles, r.Traffic = opTable(t), spanTable(t), troubleTable(t), newTrafficMap(t)
	r.Timeline = newTimeline(t, b, whole, r.Culprit)
	return r
}

// extent is the time from the first event to the last.
func extent(t *trace.Trace) interval {
	whole := interval{math.MaxInt64, 0}
	for _, rank := range t.Ranks {
		whole.to = max(whole.to, rank.Stalled)
		for i := range rank.Calls {
			whole = interval{min(whole.from, rank.Calls[i].Start), max(whole.to, rank.Calls[i].End)}
		}
		for _, s := range rank.Spans {
			whole = interval{min(whole.from, s.Start), max(whole.to, s.End)}
		}
	}
	return interval{min(whole.from, whole.to), whole.to}
}

// judge names a rank if it caused twice the waiting of any other, and was awaited
// for a twentieth of the job.
func (r *Report) judge(b *blame) {
	r.Culprit, r.Verdict = noCulprit, "No single rank kept the others waiting"
	var total, awaited time.Duration
	for _, caused := range b.caused {
		total += caused
	}
	if total == 0 {
		r.Reason = "The trace shows no rank waiting for another."
		return
	}
	first, second := r.Ranks.Rows[0], r.Ranks.Rows[1] // waiting takes two
	for _, i := range union(b.late[first.Rank]) {
		awaited += i.length()
	}
	r.Reason = fmt.Sprintf("Rank %d caused %.0f%% of all waiting (%s of %s), and was awaited for %.0f%% of the job. The next, rank %d, caused %.0f%%.",
		first.Rank, percent(first.Caused, total), formatDuration(first.Caused), formatDuration(total), percent(awaited, r.Length),
		second.Rank, percent(second.Caused, total))
	if first.Caused >= 2*second.Caused && awaited >= r.Length/20 {
		r.Culprit, r.Verdict = first.Rank, fmt.Sprintf("Rank %d kept the others waiting", first.Rank)
	}
}

// allowForAbsent withdraws the verdict if the files lack a rank, since that one may
// have held up the rank that seems late. A verdict against an absent rank stands.
func (r *Report) allowForAbsent(t *trace.Trace) {
	var absent []int
	for rank := range t.Ranks {
		if t.Ranks[rank].Joined == 0 {
			absent = append(absent, rank)
		}
	}
	if len(absent) > 0 && !slices.Contains(absent, r.Culprit) {
		r.Culprit, r.Verdict = noCulprit, "These files lack "+runs.Of("rank", absent)
		r.Reason = "Who kept the others waiting cannot be told without all the files of the job."
	}
}
