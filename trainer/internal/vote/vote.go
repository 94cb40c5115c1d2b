// Package vote finds the ranks to blame when ranks disagree.
package vote

import "slices"

// Minority returns the positions of the votes that differ from the commonest,
// and the first position of that one. The earliest wins a tie.
func Minority[V comparable](votes []V) (odd []int, usual int) {
	first, count := map[V]int{}, make([]int, len(votes))
	for i, v := range votes {
		if _, seen := first[v]; !seen {
			first[v] = i
		}
		count[first[v]]++
	}
	usual = slices.Index(count, slices.Max(count))
	for i, v := range votes {
		if first[v] != usual {
			odd = append(odd, i)
		}
	}
	return odd, usual
}
