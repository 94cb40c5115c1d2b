//go:build linux

package main

import (
	"math"

	"github.com/lbcomm/lbcomm/bench/internal/harness"
)

// A series is a contender's result at one size in each round, and the distance between
// the cores at the time, which is 0 if it is unknown or changed during the run.
type series struct{ values, distances []float64 }

// alike reports whether two distances between cores are known, and differ by no more than noise.
func alike(a, b float64) bool { return a > 0 && b > 0 && max(a, b) < 2*min(a, b) }

// ratioTo returns the median over the rounds of s's time over ours in the same round. Libraries
// gain unequally when the cores are near, so rounds are grouped by the distance at which both ran,
// and the group that is best for the peer counts. Without a group of two, all rounds count.
func (s series) ratioTo(ours series) float64 {
	least := math.Inf(1)
	for _, distance := range ours.distances {
		var ratios []float64
		for round, value := range s.values {
			if alike(distance, s.distances[round]) && alike(distance, ours.distances[round]) {
				ratios = append(ratios, value/ours.values[round])
			}
		}
		if len(ratios) >= 2 {
			least = min(least, harness.Median(ratios))
		}
	}
	if math.IsInf(least, 1) {
		return harness.MedianRatio(s.values, ours.values)
	}
	return least
}
