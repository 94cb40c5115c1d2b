//go:build linux

package harness

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"unicode/utf8"
)

// Median returns the middle value, or the mean of the middle two.
func Median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[len(sorted)/2] + sorted[(len(sorted)-1)/2]) / 2
}

// MedianRatio returns the median over the rounds of a time over ours in the same round.
func MedianRatio(times, ourTimes []float64) float64 {
	ratios := make([]float64, len(times))
	for round := range ratios {
		ratios[round] = times[round] / ourTimes[round]
	}
	return Median(ratios)
}

// Table returns Markdown that also lines up in a terminal, or nothing if there is only the header.
func Table(cells [][]string) string {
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

// Times rounds down, so that a ratio never looks better than it is.
func Times(ratio float64) string { return fmt.Sprintf("%.2fx", math.Floor(ratio*100+1e-9)/100) }

// Micros gives at least three significant digits.
func Micros(value float64) string {
	if value >= 100 {
		return fmt.Sprintf("%.0f", value)
	}
	return fmt.Sprintf("%#.3g", value)
}

// FillSection replaces what stands between <!-- bench:NAME --> and <!-- /bench:NAME -->
// in a page, or appends such a section.
func FillSection(page, name, text string) (string, error) {
	begin, end := "<!-- bench:"+name+" -->", "<!-- /bench:"+name+" -->"
	if !strings.Contains(page, begin) {
		page += "\n" + begin + end + "\n"
	}
	before, rest, _ := strings.Cut(page, begin)
	_, after, closed := strings.Cut(rest, end)
	if !closed {
		return "", fmt.Errorf("%s has no %s", begin, end)
	}
	return before + begin + "\n\n" + strings.TrimSpace(text) + "\n\n" + end + after, nil
}
