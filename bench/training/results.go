//go:build linux

package main

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"strconv"
	"strings"

	"github.com/lbcomm/lbcomm/bench/internal/harness"
)

// A results file has this header, and then rows. A line "# setup" holds for the rows below it.
const header = "suite,case,library,median_us,ratio"

// row is one contender's median in one case. Its ratio is to lbcomm's time.
type row struct {
	name, library string
	micros, ratio float64
}

// result is a suite's rows, case by case, with lbcomm's first in each.
type result struct {
	suite
	setup string // the rounds, the machine and the libraries
	rows  []row
}

func encode(results []result) []byte {
	text := fmt.Appendln(nil, header)
	for i, r := range results {
		if i == 0 || r.setup != results[i-1].setup {
			text = fmt.Appendln(text, "#", r.setup)
		}
		for _, w := range r.rows {
			ratio := math.Floor(w.ratio*1000+1e-6) / 1000 // or a table made from the file could round up
			text = fmt.Appendf(text, "%s,%s,%s,%.1f,%.3f\n", r.name, w.name, w.library, w.micros, ratio)
		}
	}
	return text
}

// decode returns results by their suites' names. It leaves the suites themselves unset.
func decode(text string) (map[string]result, error) {
	results, setup := map[string]result{}, ""
	for i, line := range strings.Split(text, "\n") {
		if line == header || line == "" {
			continue
		}
		if rest, ok := strings.CutPrefix(line, "# "); ok {
			setup = rest
			continue
		}
		fields := strings.Split(line, ",")
		if len(fields) != strings.Count(header, ",")+1 {
			return nil, fmt.Errorf("line %d is %q: want %s", i+1, line, header)
		}
		micros, errMicros := strconv.ParseFloat(fields[3], 64)
		ratio, errRatio := strconv.ParseFloat(fields[4], 64)
		if err := errors.Join(errMicros, errRatio); err != nil {
			return nil, fmt.Errorf("line %d: %w", i+1, err)
		}
		results[fields[0]] = result{setup: setup, rows: append(results[fields[0]].rows, row{fields[1], fields[2], micros, ratio})}
	}
	return results, nil
}

// inOrder gives decoded results their suites, and drops those that have none.
func inOrder(results map[string]result, suites []suite) (ordered []result) {
	for _, s := range suites {
		if r, ok := results[s.name]; ok {
			ordered = append(ordered, result{s, r.setup, r.rows})
		}
	}
	return ordered
}

// save replaces one suite in the results file and in the page's table, and keeps the others.
func save(resultsPath, pagePath string, suites []suite, fresh result) error {
	text, err := os.ReadFile(resultsPath)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	saved, err := decode(string(text))
	if err != nil {
		return fmt.Errorf("%s: %w", resultsPath, err)
	}
	saved[fresh.name] = fresh
	merged := inOrder(saved, suites)
	if err := os.WriteFile(resultsPath, encode(merged), 0o666); err != nil {
		return err
	}
	page, err := os.ReadFile(pagePath)
	if err != nil {
		return err
	}
	filled, err := harness.FillSection(string(page), "training", summary(merged))
	if err != nil {
		return fmt.Errorf("%s: %w", pagePath, err)
	}
	return os.WriteFile(pagePath, []byte(filled), 0o666)
}
