//go:build linux

package main

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/lbcomm/lbcomm/bench/internal/harness"
)

// comparison is lbcomm against the best peer in one case.
type comparison struct {
	name, peer          string
	ours, theirs, ratio float64
}

func (r result) comparisons() (all []comparison) {
	for i, w := range r.rows {
		if i == 0 || w.name != r.rows[i-1].name {
			all = append(all, comparison{name: w.name, ours: w.micros, ratio: math.Inf(1)})
		} else if best := &all[len(all)-1]; w.ratio < best.ratio {
			best.peer, best.theirs, best.ratio = w.library, w.micros, w.ratio
		}
	}
	return all
}

func (r result) casesTable() string {
	cells := [][]string{{r.title, "lbcomm, µs", "Best peer, µs", "Ratio", "Peer"}}
	for _, c := range r.comparisons() {
		cells = append(cells, []string{c.name, harness.Micros(c.ours), harness.Micros(c.theirs), harness.Times(c.ratio), c.peer})
	}
	return harness.Table(cells)
}

// summary returns a table with a row for each suite, and says how they were measured.
func summary(results []result) string {
	cells := [][]string{{"Best peer's time over ours", "Geometric mean", "Worst case"}}
	for _, r := range results {
		all, logs := r.comparisons(), 0.0
		for _, c := range all {
			logs += math.Log(c.ratio)
		}
		worst := slices.MinFunc(all, func(a, b comparison) int { return cmp.Compare(a.ratio, b.ratio) })
		detail := fmt.Sprintf("%s at `%s`, against %s", harness.Times(worst.ratio), worst.name, worst.peer)
		if len(all) == 1 {
			detail = "against " + worst.peer
		}
		cells = append(cells, []string{r.title, harness.Times(math.Exp(logs / float64(len(all)))), detail})
	}
	return harness.Table(cells) + "\n" + describeSetups(results)
}

// describeSetups gives the first suite's setup, and then each other one with the suites that had it.
func describeSetups(results []result) string {
	var setups []string
	titles := map[string][]string{}
	for _, r := range results {
		if titles[r.setup] == nil {
			setups = append(setups, r.setup)
		}
		titles[r.setup] = append(titles[r.setup], `"`+r.title+`"`)
	}
	text := fmt.Sprintf("Measured in %s.", setups[0])
	for _, setup := range setups[1:] {
		text += fmt.Sprintf("\nFor %s, it was %s.", strings.Join(titles[setup], " and "), setup)
	}
	return text
}
