//go:build linux

package main

import (
	"fmt"
	"maps"
	"slices"

	"github.com/lbcomm/lbcomm/bench/internal/harness"
)

var displayNames = map[string]string{ours: "lbcomm", openMPI: "Open MPI", mpich: "MPICH", gloo: "Gloo"}

// ratiosTable gives the comparisons of one of the page's tables.
func (r results) ratiosTable(table string) string {
	cells := [][]string{{"Best peer's time over ours", "Geometric mean", "Worst size"}}
	for _, s := range suites {
		points := r.compared(s)
		if s.table != table || len(points) == 0 {
			continue
		}
		mean, worst := summarize(points)
		worstCell := ""
		if len(points) > 1 {
			worstCell = fmt.Sprint(harness.Times(worst.ratio), " at ", worst.size)
		}
		cells = append(cells, []string{s.title, harness.Times(mean), worstCell})
	}
	return harness.Table(cells)
}

// valuesTable gives the costs of one of the page's tables.
func (r results) valuesTable(table, heading string) string {
	cells := [][]string{{heading, "Measured"}}
	for _, s := range suites {
		if rows := r.of(s); s.table == table && len(rows) > 0 {
			cells = append(cells, []string{s.title, fmt.Sprintf(s.format, rows[0].median)})
		}
	}
	return harness.Table(cells)
}

// A section is a part of the page that this program writes.
type section struct{ name, text string }

func (r results) tables() []section {
	return []section{
		{patternsTable, r.ratiosTable(patternsTable)},
		{repeatedTable, r.ratiosTable(repeatedTable)},
		{overlapTable, r.valuesTable(overlapTable, "Overlap, with default settings")},
		{costsTable, r.valuesTable(costsTable, "Cost")},
	}
}

// timesTable gives a comparison's microseconds a call, with a column for each size. It is only printed.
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
func (r results) fillPage(page string) (_ string, err error) {
	plot := section{"plot", fmt.Sprintf("![The best peer's time over lbcomm's, by message size](%s)", plotName)}
	for _, s := range append(r.tables(), plot, section{"setup", r.setupTable()}) {
		page, err = harness.FillSection(page, s.name, s.text)
		if err != nil {
			return "", err
		}
	}
	return page, nil
}
