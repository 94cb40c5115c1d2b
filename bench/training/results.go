//go:build linux

package main

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/lbcomm/lbcomm/bench/internal/harness"
)

// result is a suite's microseconds, by case, contender and round.
type result struct {
	suite
	times map[string][][]float64
}

// measure runs the contenders in turn, round after round. A peer that fails ends the
// run: leaving it out would flatter lbcomm.
func (s suite) measure(ctx context.Context, rounds int) (result, error) {
	r := result{s, map[string][][]float64{}}
	for _, name := range s.cases() {
		r.times[name] = make([][]float64, len(s.contenders))
	}
	for round := range rounds {
		log.Printf("%s: round %d of %d", s.name, round+1, rounds)
		for _, batch := range s.batches {
			for turn := range s.contenders {
				i := (turn + round) % len(s.contenders) // nobody always runs first
				text, err := harness.Output(ctx, s.contenders[i].env, slices.Concat(s.contenders[i].command, batch)...)
				if err != nil {
					return r, err
				}
				if err := r.add(i, batch, text); err != nil {
					return r, fmt.Errorf("%s: %w", s.contenders[i].name, err)
				}
			}
		}
	}
	return r, nil
}

func (s suite) cases() []string { return slices.Concat(s.batches...) }

// add takes a contender's times from its lines of case,microseconds.
func (r result) add(contender int, cases []string, text string) error {
	for _, name := range cases {
		_, rest, _ := strings.Cut(text, name+",")
		field, _, _ := strings.Cut(rest, "\n")
		micros, err := strconv.ParseFloat(field, 64)
		if err != nil {
			return fmt.Errorf("no time for %s in %q", name, text)
		}
		r.times[name][contender] = append(r.times[name][contender], micros)
	}
	return nil
}

// comparison is lbcomm against the best peer in one case.
type comparison struct {
	name, peer          string
	ours, theirs, ratio float64
}

func (r result) comparisons() (all []comparison) {
	for _, name := range r.cases() {
		times, best := r.times[name], comparison{ratio: math.Inf(1)}
		for i := 1; i < len(times); i++ {
			if ratio := harness.MedianRatio(times[i], times[0]); ratio < best.ratio {
				best = comparison{name, r.contenders[i].name, harness.Median(times[0]), harness.Median(times[i]), ratio}
			}
		}
		all = append(all, best)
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

func summaryTable(results []result) string {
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
	return harness.Table(cells)
}

func encode(results []result, setup string) []byte {
	text := fmt.Appendf(nil, "# %s\nsuite,case,library,median_us,ratio\n", setup)
	for _, r := range results {
		for _, name := range r.cases() {
			for i, times := range r.times[name] {
				text = fmt.Appendf(text, "%s,%s,%s,%.1f,%.3f\n", r.name, name, r.contenders[i].name, harness.Median(times), harness.MedianRatio(times, r.times[name][0]))
			}
		}
	}
	return text
}
