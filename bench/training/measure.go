//go:build linux

package main

import (
	"context"
	"fmt"
	"log"
	"slices"
	"strconv"
	"strings"

	"github.com/lbcomm/lbcomm/bench/internal/harness"
)

// measure runs the contenders in turn, round after round. A peer that fails ends the
// run: leaving it out would flatter lbcomm.
func (s suite) measure(ctx context.Context, rounds int) (rows []row, err error) {
	times := map[string][][]float64{} // microseconds by case, contender and round
	for _, name := range s.cases() {
		times[name] = make([][]float64, len(s.contenders))
	}
	for round := range rounds {
		log.Printf("%s: round %d of %d", s.name, round+1, rounds)
		for _, batch := range s.batches {
			for turn := range s.contenders {
				i := (turn + round) % len(s.contenders) // nobody always runs first
				micros, err := s.contenders[i].run(ctx, batch)
				if err != nil {
					return nil, fmt.Errorf("%s: %w", s.contenders[i].name, err)
				}
				for k, name := range batch {
					times[name][i] = append(times[name][i], micros[k])
				}
			}
		}
	}
	for _, name := range s.cases() {
		for i, own := range times[name] {
			rows = append(rows, row{name, s.contenders[i].name, harness.Median(own), harness.MedianRatio(own, times[name][0])})
		}
	}
	return rows, nil
}

func (s suite) cases() []string { return slices.Concat(s.batches...) }

// run returns the microseconds of each case.
func (c contender) run(ctx context.Context, cases []string) ([]float64, error) {
	command := c.command
	if !c.isExample {
		command = slices.Concat(command, cases)
	}
	text, err := harness.Output(ctx, c.env, command...)
	if err != nil {
		return nil, err
	}
	micros := make([]float64, len(cases))
	for i, name := range cases {
		before, after, unit := name+",", "\n", 1.0
		if c.isExample {
			before, after, unit = "median step ", " ms\n", 1e3
		}
		_, rest, _ := strings.Cut(text, before)
		field, _, _ := strings.Cut(rest, after)
		value, err := strconv.ParseFloat(field, 64)
		if err != nil {
			return nil, fmt.Errorf("no time for %s in %q", name, text)
		}
		micros[i] = value * unit
	}
	return micros, nil
}
