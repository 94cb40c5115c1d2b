package stats

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
)

// Summary is the counters of a whole job.
type Summary struct {
	Ranks []Snapshot
	Total Snapshot
	// Slowest is the rank that waited least, since the others wait for the one that
	// comes last. In a balanced job it means little: compare the ranks' Wait.
	Slowest int
}

// Summarize returns the Summary of ranks' snapshots, in rank order.
func Summarize(ranks []Snapshot) Summary {
	s := Summary{Ranks: ranks}
	for rank, counted := range ranks {
		s.Total = s.Total.Add(counted)
		if counted.Wait < ranks[s.Slowest].Wait {
			s.Slowest = rank
		}
	}
	return s
}

// String returns a table of the operations, the most costly first, and a line on the slowest rank.
func (s Summary) String() string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintln(table, "operation\tcalls\tbytes sent\tbytes received\ttime\twaiting\t")
	ops, round := s.Total.Ops, func(d time.Duration) time.Duration { return d.Round(time.Microsecond) }
	byTime := func(a, b string) int { return cmp.Or(cmp.Compare(ops[b].Time, ops[a].Time), cmp.Compare(a, b)) }
	for _, name := range slices.SortedFunc(maps.Keys(ops), byTime) {
		op := ops[name]
		fmt.Fprintf(table, "%s\t%d\t%d\t%d\t%v\t%v\t\n", name, op.Calls, op.BytesSent, op.BytesReceived, round(op.Time), round(op.Wait))
	}
	_ = table.Flush() // a Builder cannot fail
	if others := time.Duration(len(s.Ranks) - 1); others > 0 {
		least := s.Ranks[s.Slowest].Wait
		fmt.Fprintf(&text, "slowest: rank %d, which waited %v; the others waited %v on average\n",
			s.Slowest, round(least), round((s.Total.Wait-least)/others))
	}
	return text.String()
}
