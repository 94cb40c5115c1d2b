package report

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/lbcomm/lbcomm/internal/core/meter/trace"
)

// maxRows is the length at which a table is cut.
const maxRows = 32

// A table is the rows that are shown, and how many more there are.
type table[R any] struct {
	Rows    []R
	Omitted int
}

// topRows sorts rows by falling weight.
func topRows[R any](rows []R, weight func(R) time.Duration) table[R] {
	slices.SortStableFunc(rows, func(a, b R) int { return cmp.Compare(weight(b), weight(a)) })
	shown := min(len(rows), maxRows)
	return table[R]{rows[:shown], len(rows) - shown}
}

type rankRow struct {
	Rank           int
	Host           string
	Caused, Waited time.Duration
}

func rankRows(t *trace.Trace, b *blame) (rows []rankRow) {
	for rank, r := range t.Ranks {
		row := rankRow{Rank: rank, Host: r.Host, Caused: b.caused[rank]}
		for _, w := range b.waits[rank] {
			row.Waited += w.length()
		}
		rows = append(rows, row)
	}
	return rows
}

type opRow struct {
	Op, Comm    string
	Calls, Sent int64
	Time, Wait  time.Duration
}

func opTable(t *trace.Trace) table[*opRow] {
	var rows []*opRow
	byName := make(map[[2]string]*opRow)
	for _, r := range t.Ranks {
		for i := range r.Calls {
			c := &r.Calls[i]
			row := byName[[2]string{c.Op, c.Comm.Name}]
			if row == nil {
				row = &opRow{Op: c.Op, Comm: c.Comm.Name}
				byName[[2]string{c.Op, c.Comm.Name}], rows = row, append(rows, row)
			}
			row.Calls++
			row.Sent += c.Sent
			row.Time += c.End - c.Start
			row.Wait += c.Wait
		}
	}
	return topRows(rows, func(r *opRow) time.Duration { return r.Time })
}

// A spanRow compares the ranks' total times in the spans of one name.
type spanRow struct {
	Name         string
	Count        int
	Median, Most time.Duration
	Rank         int // that has the most

	totals []time.Duration
}

func spanTable(t *trace.Trace) table[*spanRow] {
	byName := make(map[string]*spanRow)
	for rank, r := range t.Ranks {
		totals := make(map[*spanRow]time.Duration)
		for _, s := range r.Spans {
			if byName[s.Name] == nil {
				byName[s.Name] = &spanRow{Name: s.Name, Rank: rank}
			}
			byName[s.Name].Count++
			totals[byName[s.Name]] += s.End - s.Start
		}
		for row, total := range totals {
			row.totals = append(row.totals, total)
			if total > row.Most {
				row.Most, row.Rank = total, rank
			}
		}
	}
	rows := slices.SortedFunc(maps.Values(byName), func(a, b *spanRow) int { return cmp.Compare(a.Name, b.Name) })
	for _, row := range rows {
		slices.Sort(row.totals)
		row.Median = row.totals[(len(row.totals)-1)/2]
	}
	return topRows(rows, func(r *spanRow) time.Duration { return r.Most })
}

// maxCells is the side of the traffic map. In a larger job a cell has several ranks.
const maxCells = 64

type trafficMap struct {
	Labels []string  // of the rows, and of the columns
	Cells  [][]int64 // bytes, by sender and receiver
	Most   int64
}

func newTrafficMap(t *trace.Trace) (m trafficMap) {
	n := len(t.Ranks)
	step := max(1, (n+maxCells-1)/maxCells)
	for first := 0; first < n; first += step {
		label := fmt.Sprint(first)
		if last := min(n, first+step) - 1; last > first {
			label += fmt.Sprint("–", last)
		}
		m.Labels, m.Cells = append(m.Labels, label), append(m.Cells, make([]int64, (n+step-1)/step))
	}
	for rank, r := range t.Ranks {
		for peer, sent := range r.Sent {
			if peer < n {
				cell := &m.Cells[rank/step][peer/step]
				*cell += sent
				m.Most = max(m.Most, *cell)
			}
		}
	}
	return m
}

// A trouble is something that went wrong, and the ranks that it befell.
type trouble struct {
	Text  string
	Ranks []int
}

func troubleTable(t *trace.Trace) table[trouble] {
	var rows []trouble
	index := make(map[string]int)
	add := func(rank int, text string) {
		i, known := index[text]
		if !known {
			i = len(rows)
			index[text], rows = i, append(rows, trouble{Text: text})
		}
		if ranks := rows[i].Ranks; len(ranks) == 0 || ranks[len(ranks)-1] != rank {
			rows[i].Ranks = append(rows[i].Ranks, rank)
		}
	}
	for rank, r := range t.Ranks {
		switch {
		case r.Joined == 0:
			add(rank, "not in these files")
		case r.Left < r.Joined:
			add(rank, "did not close: killed, exited early or still running; the last 0.1 s may be missing")
		}
		if r.Dropped > 0 {
			add(rank, "events are missing, because the file did not keep up")
		}
	}
	for rank, r := range t.Ranks {
		for i := range r.Calls {
			if c := &r.Calls[i]; c.Unfinished {
				add(rank, callLabel(c))
			} else if c.Err != "" {
				add(rank, callLabel(c)+": "+c.Err)
			}
		}
	}
	return topRows(rows, func(trouble) time.Duration { return 0 })
}
