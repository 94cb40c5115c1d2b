// Package vote finds the ranks to blame when ranks disagree.
package vote

import "slices"

// Dissent is the outcome of a vote that was not unanimous.
type Dissent struct {
	Blamed     []int // the world ranks outside the majority, ascending
	Odd, Usual int   // the positions of one of those, and of one in the majority
}

// Count returns nil if all votes are equal. The earliest vote wins a tie.
// worldRank says who cast the vote at a position.
func Count[V comparable](votes []V, worldRank func(position int) int) *Dissent {
	tally := make(map[V]int)
	for _, v := range votes {
		tally[v]++
	}
	if len(tally) <= 1 {
		return nil
	}
	d := new(Dissent)
	for i, v := range votes {
		if tally[v] > tally[votes[d.Usual]] {
			d.Usual = i
		}
	}
	for i, v := range slices.Backward(votes) {
		if v != votes[d.Usual] {
			d.Blamed, d.Odd = append(d.Blamed, worldRank(i)), i
		}
	}
	slices.Sort(d.Blamed)
	return d
}
