package report

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/lbcomm/lbcomm/internal/core/meter/trace"
)

const (
	// markBudget is about how many marks a page holds, whatever the trace's size.
	markBudget = 100_000
	// maxSpanDepth is how many levels of spans are drawn.
	maxSpanDepth = 3
)

// timeline is the data of the page's script. Times are from the first event.
type timeline struct {
	Length  time.Duration `json:"length"`
	Culprit int           `json:"culprit"`
	Labels  []string      `json:"labels"`
	Rows    []row         `json:"rows"`

	origin  time.Duration
	buckets int // into which a crowded track is cut
	labelOf map[string]int64
}

type row struct {
	Spans [maxSpanDepth][]mark `json:"spans"`
	Calls []mark               `json:"calls"`
	Waits []mark               `json:"waits"`
	Late  []mark               `json:"late"`
}

// A mark is one or more events of a track. As an array it makes a smaller page.
type mark [5]int64

const (
	markStart = iota
	markLength
	markBusy // the sum of the events' lengths
	markCount
	markLabel // the index of the first event's label
)

func newTimeline(t *trace.Trace, b *blame, whole interval, culprit int) *timeline {
	l := &timeline{
		Length: max(1, whole.length()), Culprit: culprit, origin: whole.from,
		buckets: max(1, markBudget/4/max(1, len(t.Ranks))), labelOf: make(map[string]int64),
	}
	for rank, r := range t.Ranks {
		late := union(b.late[rank])
		row := row{
			Calls: track(l, r.Calls, func(c *trace.Call) interval { return interval{c.Start, c.End} }, callLabel),
			Waits: track(l, b.waits[rank], func(w *wait) interval { return w.interval },
				func(w *wait) string { return fmt.Sprint("waiting for rank ", w.on) }),
			Late: track(l, late, func(i *interval) interval { return *i }, func(*interval) string { return "keeping others waiting" }),
		}
		for depth := range row.Spans {
			spans := slices.DeleteFunc(slices.Clone(r.Spans), func(s trace.Interval) bool { return s.Depth != depth })
			row.Spans[depth] = track(l, spans, func(s *trace.Interval) interval { return interval{s.Start, s.End} },
				func(s *trace.Interval) string { return s.Name })
		}
		l.Rows = append(l.Rows, row)
	}
	return l
}

func callLabel(c *trace.Call) string {
	label := c.Op + " on " + c.Comm.Name
	if c.Peer != trace.NoPeer {
		label += fmt.Sprint(" with rank ", c.Peer)
	}
	if c.Unfinished {
		return label + ", unfinished"
	} else if c.Err != "" {
		return label + ", failed"
	}
	return label
}

// track returns the marks of events that are in order. If there are too many,
// those that start in one bucket become two marks: the short ones and the long.
func track[E any](l *timeline, events []E, when func(*E) interval, label func(*E) string) []mark {
	marks, width := []mark{}, int64(l.Length)/int64(l.buckets)+1
	open := make(map[bool]int) // the latest mark, by whether its events are long
	for i := range events {
		at := when(&events[i])
		start, length := int64(at.from-l.origin), int64(at.length())
		if j, ok := open[length > width]; ok && len(events) > l.buckets && marks[j][markStart]/width == start/width {
			m := &marks[j]
			m[markLength] = max(m[markLength], start+length-m[markStart])
			m[markBusy] += length
			m[markCount]++
			continue
		}
		open[length > width] = len(marks)
		marks = append(marks, mark{markStart: start, markLength: length, markBusy: length, markCount: 1, markLabel: l.intern(label(&events[i]))})
	}
	return marks
}

func (l *timeline) intern(label string) int64 {
	index, known := l.labelOf[label]
	if !known {
		index = int64(len(l.Labels))
		l.labelOf[label], l.Labels = index, append(l.Labels, label)
	}
	return index
}

func union(intervals []interval) (merged []interval) {
	slices.SortFunc(intervals, func(a, b interval) int { return cmp.Compare(a.from, b.from) })
	for _, i := range intervals {
		if last := len(merged) - 1; last >= 0 && i.from <= merged[last].to {
			merged[last].to = max(merged[last].to, i.to)
		} else {
			merged = append(merged, i)
		}
	}
	return merged
}
