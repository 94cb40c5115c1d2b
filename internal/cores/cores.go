// Package cores shares a machine's cores among ranks.
package cores

import "slices"

// Core is the numbers of one physical core's hardware threads.
type Core []int

// Machine is the cores that this process may use, by NUMA node.
type Machine [][]Core

// Share returns the hardware threads of each of n ranks. A rank gets whole cores
// of one node, or whole nodes, and neighbouring ranks get neighbouring cores. It
// returns nil if the ranks outnumber the cores and cannot share them evenly.
func (m Machine) Share(n int) [][]int {
	if cores := slices.Concat(m...); n > len(cores) {
		return crowd(cores, n)
	}
	var shares [][]int
	if n < len(m) {
		for _, nodes := range split(m, n) {
			shares = append(shares, slices.Concat(slices.Concat(nodes...)...))
		}
		return shares
	}
	for node, ranks := range m.ranksPerNode(n) {
		for _, cores := range split(m[node], ranks) {
			shares = append(shares, slices.Concat(cores...))
		}
	}
	return shares
}

// crowd puts as many ranks on each core. The kernel is slow to even out ranks that
// wait for each other, and the fullest core sets the pace of all.
func crowd(cores []Core, n int) (shares [][]int) {
	if len(cores) == 0 || n%len(cores) != 0 {
		return nil
	}
	for _, core := range cores {
		shares = append(shares, slices.Repeat([][]int{core}, n/len(cores))...)
	}
	return shares
}

// ranksPerNode puts each rank where it gets the most cores, which makes the
// smallest share as large as it can be.
func (m Machine) ranksPerNode(n int) []int {
	ranks := make([]int, len(m))
	for range n {
		best := 0
		for node := range m {
			if len(m[node])*(ranks[best]+1) > len(m[best])*(ranks[node]+1) {
				best = node
			}
		}
		ranks[best]++
	}
	return ranks
}

// split cuts s into n runs whose lengths differ by at most one.
func split[T any](s []T, n int) [][]T {
	runs := make([][]T, n)
	for i := range runs {
		runs[i] = s[i*len(s)/n : (i+1)*len(s)/n]
	}
	return runs
}
