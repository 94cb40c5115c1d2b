//go:build linux

package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/lbcomm/lbcomm/bench/internal/harness"
)

var displayNames = map[string]string{ours: "lbcomm", openMPI: "Open MPI", mpich: "MPICH", gloo: "Gloo"}

func verdict(met bool) string {
	if met {
		return "yes"
	}
	return "**no**"
}

func (r results) ratiosTable() string {
	cells := [][]string{{"Best peer's time over ours", "Geometric mean", "Worst size", "Target", "Met"}}
	for _, s := range suites {
		points := r.compared(s)
		if len(points) == 0 {
			continue
		}
		mean, worst := summarize(points)
		worstCell, target := "", fmt.Sprintf("%.1fx", s.target)
		if worst.size > 0 {
			worstCell = fmt.Sprint(harness.Times(worst.ratio), " at ", worst.size)
		}
		if s.floor > 0 {
			target += fmt.Sprintf(", no size below %.1fx", s.floor)
		}
		cells = append(cells, []string{s.title, harness.Times(mean), worstCell, target, verdict(mean >= s.target && worst.ratio >= s.floor)})
	}
	return harness.Table(cells)
}

func (r results) costsTable() string {
	cells := [][]string{{"Cost", "Measured", "Limit", "Met"}}
	for _, s := range suites {
		if rows := r.of(s); s.cost != "" && len(rows) > 0 {
			value := rows[0].median
			cells = append(cells, []string{s.title, fmt.Sprintf(s.format, value), fmt.Sprintf(s.format, s.target), verdict(value <= s.target)})
		}
	}
	return harness.Table(cells)
}

// timesTable gives a comparison's microseconds a call, with a column for each size.
func (r results) timesTable(s suite) string {
	points := r.points(s)
	if s.cost != "" || len(points) == 0 {
		return ""
	}
	line := func(label string, cell func(point) string) []string {
		cells := []string{label}
		for _, p := range points {
			cells = append(cells, cell(p))
		}
		return cells
	}
	cells := [][]string{line("µs a call", func(p point) string { return p.size.String() })}
	for _, library := range append([]string{ours}, peerNames...) {
		if _, ran := points[0].best[library]; ran {
			cells = append(cells, line(displayNames[library], func(p point) string { return harness.Micros(p.best[library]) }))
		}
	}
	if len(r.compared(s)) > 0 {
		cells = append(cells, line("Ratio", func(p point) string { return harness.Times(p.ratio) }))
	}
	return fmt.Sprintf("**%s** (rounds: %d)\n\n%s\n", s.title, r.of(s)[0].rounds, harness.Table(cells))
}

func (r results) setupTable() string {
	cells := [][]string{{"Setup", " "}}
	for _, key := range slices.Sorted(maps.Keys(r.setup)) {
		label, isLibrary := displayNames[key]
		if !isLibrary {
			label = key
		}
		cells = append(cells, []string{label, r.setup[key]})
	}
	return harness.Table(cells)
}

// fillPage replaces what stands between each <!-- bench:NAME --> and <!-- /bench:NAME -->,
// and appends the sections that the page lacks.
func (r results) fillPage(page string) (string, error) {
	var allTimes strings.Builder
	for _, s := range suites {
		allTimes.WriteString(r.timesTable(s))
	}
	for _, section := range []struct{ name, text string }{
		{"ratios", r.ratiosTable()},
		{"plot", fmt.Sprintf("![The best peer's time over lbcomm's, by message size](%s)", plotName)},
		{"costs", r.costsTable()},
		{"setup", r.setupTable()},
		{"times", allTimes.String()},
	} {
		var err error
		if page, err = harness.FillSection(page, section.name, section.text); err != nil {
			return "", err
		}
	}
	return page, nil
}
