//go:build linux

package main

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"os"
	"slices"
	"strings"

	"github.com/lbcomm/lbcomm/internal/bytesize"
)

// A results file is the format line, a "# key: value" line for each fact of the
// setup, the header and the rows.
const (
	formatLine = "# lbcomm bench results, format 2"
	header     = "suite,bytes,library,setting,rounds,median,ratio,core_distance_ns"
	machineKey = "machine"
)

// row is one contender's median: microseconds a call, or a cost in its own unit.
type row struct {
	suite            string
	size             bytesize.Size
	library, setting string
	rounds           int
	median           float64
	ratio            float64 // see series.ratioTo
	distance         float64 // the median of harness.CoreDistance
}

type results struct {
	setup map[string]string
	rows  []row
}

// parseDriver returns the values in a driver's lines of op,ranks,bytes,value, which must cover sizes.
func parseDriver(text string, sizes bytesize.List) ([]float64, error) {
	var values []float64
	for line := range strings.Lines(text) {
		var op string
		var ranks int
		var size bytesize.Size
		var value float64
		if _, err := fmt.Sscan(strings.ReplaceAll(line, ",", " "), &op, &ranks, &size, &value); err != nil {
			continue // an MPI's own message
		}
		if len(values) == len(sizes) || size != sizes[len(values)] {
			return nil, fmt.Errorf("unexpected result %q", line)
		}
		values = append(values, value)
	}
	if len(values) < len(sizes) {
		return nil, fmt.Errorf("no result for %v in %q", sizes[len(values)], text)
	}
	return values, nil
}

func (r results) encode() []byte {
	text := fmt.Appendln(nil, formatLine)
	for _, key := range slices.Sorted(maps.Keys(r.setup)) {
		text = fmt.Appendf(text, "# %s: %s\n", key, r.setup[key])
	}
	text = fmt.Appendln(text, header)
	for _, w := range r.rows {
		text = fmt.Appendf(text, "%s,%d,%s,%s,%d,%.4f,%.4f,%.0f\n", w.suite, w.size, w.library, w.setting, w.rounds, w.median, w.ratio, w.distance)
	}
	return text
}

func load(path string) (results, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return results{}, err
	}
	lines := strings.Split(strings.TrimSpace(string(text)), "\n")
	if lines[0] != formatLine {
		return results{}, fmt.Errorf("%s starts with %q: want %q", path, lines[0], formatLine)
	}
	r := results{setup: map[string]string{}}
	for i, line := range lines[1:] {
		if fact, ok := strings.CutPrefix(line, "# "); ok {
			key, value, _ := strings.Cut(fact, ": ")
			r.setup[key] = value
		} else if line != header {
			var w row
			if _, err := fmt.Sscan(strings.ReplaceAll(line, ",", " "), &w.suite, &w.size, &w.library, &w.setting, &w.rounds, &w.median, &w.ratio, &w.distance); err != nil {
				return results{}, fmt.Errorf("%s:%d: want %s: %w", path, i+2, header, err)
			}
			r.rows = append(r.rows, w)
		}
	}
	return r, nil
}

// merge replaces whole suites, since only times from the same rounds compare.
// Results from another machine are dropped.
func (r results) merge(fresh results) results {
	if r.setup[machineKey] != fresh.setup[machineKey] {
		return fresh
	}
	merged := results{setup: maps.Clone(r.setup)}
	maps.Copy(merged.setup, fresh.setup)
	for _, s := range suites {
		rows := fresh.of(s)
		if len(rows) == 0 {
			rows = r.of(s)
		}
		merged.rows = append(merged.rows, rows...)
	}
	return merged
}

func (r results) of(s suite) []row {
	return slices.DeleteFunc(slices.Clone(r.rows), func(w row) bool { return w.suite != s.name })
}

// point is one size of a suite.
type point struct {
	size  bytesize.Size
	best  map[string]float64 // each library's time at its best setting
	ratio float64            // the least of the peers' settings, or +Inf if no peer ran
}

func (r results) points(s suite) (points []point) {
	for _, w := range r.of(s) {
		i := slices.IndexFunc(points, func(p point) bool { return p.size == w.size })
		if i < 0 {
			i, points = len(points), append(points, point{w.size, map[string]float64{}, math.Inf(1)})
		}
		if best, ok := points[i].best[w.library]; !ok || w.median < best {
			points[i].best[w.library] = w.median
		}
		if w.library != ours {
			points[i].ratio = min(points[i].ratio, w.ratio)
		}
	}
	return points
}

// compared returns the points of s at which a peer ran.
func (r results) compared(s suite) []point {
	return slices.DeleteFunc(r.points(s), func(p point) bool { return len(p.best) < 2 })
}

func summarize(points []point) (geometricMean float64, worst point) {
	logs := 0.0
	for _, p := range points {
		logs += math.Log(p.ratio)
	}
	return math.Exp(logs / float64(len(points))), slices.MinFunc(points, func(a, b point) int { return cmp.Compare(a.ratio, b.ratio) })
}
