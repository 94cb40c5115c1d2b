//go:build linux

package main

import "github.com/lbcomm/lbcomm/bench/internal/harness"

// A series is a contender's result at one size in each round, and the distance between
// the cores at the time, which is 0 if it is unknown or changed during the run.
type series struct{ values, distances []float64 }

// alike reports whether two distances between cores are known, and differ by no more than noise.
func alike(a, b float64) bool { return a > 0 && b > 0 && max(a, b) < 2*min(a, b) }

// ratioTo returns the median over the rounds of s's time over ours in the same round. Only rounds in
// which both ran at the same distance count, unless those are too few for a median.
func (s series) ratioTo(ours series) float64 {
	var ratios []float64
	for round, value := range s.values {
		if alike(s.distances[round], ours.distances[round]) {
			ratios = append(ratios, value/ours.values[round])
		}
	}
	if len(ratios) < 3 {
		return harness.MedianRatio(s.values, ours.values)
	}
	return harness.Median(ratios)
}
