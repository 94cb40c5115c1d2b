//go:build linux

package main

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"unicode/utf8"
)

var displayNames = map[string]string{ours: "lbcomm", openMPI: "Open MPI", mpich: "MPICH", gloo: "Gloo"}

// table returns Markdown that also lines up in a terminal, or nothing if there is only the header.
func table(cells [][]string) string {
	if len(cells) < 2 {
		return ""
	}
	widths := make([]int, len(cells[0]))
	for _, line := range cells {
		for i, cell := range line {
			widths[i] = max(widths[i], utf8.RuneCountInString(cell))
		}
	}
	var rule []string
	for _, width := range widths {
		rule = append(rule, strings.Repeat("-", width))
	}
	var b strings.Builder
	for _, line := range slices.Insert(cells, 1, rule) {
		for i, cell := range line {
			fmt.Fprintf(&b, "| %-*s ", widths[i], cell)
		}
		b.WriteString("|\n")
	}
	return b.String()
}

// times rounds down, so that a ratio never looks better than it is.
func times(ratio float64) string { return fmt.Sprintf("%.2fx", math.Floor(ratio*100+1e-9)/100) }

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
			worstCell = fmt.Sprint(times(worst.ratio), " at ", worst.size)
		}
		if s.floor > 0 {
			target += fmt.Sprintf(", no size below %.1fx", s.floor)
		}
		cells = append(cells, []string{s.title, times(mean), worstCell, target, verdict(mean >= s.target && worst.ratio >= s.floor)})
	}
	return table(cells)
}

func (r results) costsTable() string {
	cells := [][]string{{"Cost", "Measured", "Limit", "Met"}}
	for _, s := range suites {
		if rows := r.of(s); s.cost != "" && len(rows) > 0 {
			value := rows[0].median
			cells = append(cells, []string{s.title, fmt.Sprintf(s.format, value), fmt.Sprintf(s.format, s.target), verdict(value <= s.target)})
		}
	}
	return table(cells)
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
			cells = append(cells, line(displayNames[library], func(p point) string { return micros(p.best[library]) }))
		}
	}
	if len(r.compared(s)) > 0 {
		cells = append(cells, line("Ratio", func(p point) string { return times(p.ratio) }))
	}
	return fmt.Sprintf("**%s** (rounds: %d)\n\n%s\n", s.title, r.of(s)[0].rounds, table(cells))
}

// micros gives at least three significant digits.
func micros(value float64) string {
	if value >= 100 {
		return fmt.Sprintf("%.0f", value)
	}
	return fmt.Sprintf("%#.3g", value)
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
	return table(cells)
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
		begin, end := "<!-- bench:"+section.name+" -->", "<!-- /bench:"+section.name+" -->"
		if !strings.Contains(page, begin) {
			page += "\n" + begin + end + "\n"
		}
		before, rest, _ := strings.Cut(page, begin)
		_, after, closed := strings.Cut(rest, end)
		if !closed {
			return "", fmt.Errorf("%s has no %s", begin, end)
		}
		page = before + begin + "\n\n" + strings.TrimSpace(section.text) + "\n\n" + end + after
	}
	return page, nil
}
