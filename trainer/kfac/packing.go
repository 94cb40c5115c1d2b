package kfac

import (
	"cmp"
	"iter"
	"slices"

	"github.com/lbcomm/lbcomm/matrix"
)

// deal gives each job, the dearest first, to the rank that has the least so far. The busiest
// rank then has at most 4/3 of what it would in the best assignment.
func deal(costs []int, ranks int) (owners []int) {
	jobs := make([]int, len(costs))
	for i := range jobs {
		jobs[i] = i
	}
	slices.SortStableFunc(jobs, func(a, b int) int { return cmp.Compare(costs[b], costs[a]) })
	owners, loads := make([]int, len(costs)), make([]int, ranks)
	for _, job := range jobs {
		owners[job] = slices.Index(loads, slices.Min(loads))
		loads[owners[job]] += costs[job]
	}
	return owners
}

// eigenCost is about how many Cholesky inverses an eigendecomposition costs. The user's
// methods are taken to cost as much.
const eigenCost = 8

// dealFactors returns the rank that decomposes each factor.
func dealFactors[T float](m model[T], ranks int, onRoot bool) []int {
	if onRoot {
		ranks = 1
	}
	return deal(m.perFactor(func(l Layer[T], order int) int {
		if l.kind() == choleskyKind {
			return order * order * order
		}
		return eigenCost * order * order * order
	}), ranks)
}

// packing places something of each factor in one row. Each owner's lie together in a block, so that one
// reduction brings it their sums and one broadcast shares its results.
type packing struct {
	owners, starts, lens []int // of each factor
	counts               []int // of each rank's block
	total                int
}

func newPacking(owners, lens []int, ranks int) packing {
	l := packing{owners: owners, starts: make([]int, len(lens)), lens: lens, counts: make([]int, ranks)}
	for k, owner := range owners {
		l.counts[owner] += lens[k]
	}
	next := make([]int, ranks)
	for owner, n := range l.counts {
		next[owner], l.total = l.total, l.total+n
	}
	for k, owner := range owners {
		l.starts[k] = next[owner]
		next[owner] += lens[k]
	}
	return l
}

// only returns the packing in which the layers that fail the test take no room.
func (l packing) only(keep func(layer int) bool) packing {
	lens := slices.Clone(l.lens)
	for k := range lens {
		if !keep(k / 2) {
			lens[k] = 0
		}
	}
	return newPacking(l.owners, lens, len(l.counts))
}

// ownedBy lists the factors of a rank that take room.
func (l packing) ownedBy(rank int) (factors []int) {
	for k, owner := range l.owners {
		if owner == rank && l.lens[k] > 0 {
			factors = append(factors, k)
		}
	}
	return factors
}

// inRow returns factor k's part of a whole row.
func inRow[F float](row *matrix.Dense[F], l packing, k int) *matrix.Dense[F] {
	return colsOf(row, l.starts[k], l.starts[k]+l.lens[k])
}

// inBlock returns factor k's part of its owner's block.
func inBlock[F float](block *matrix.Dense[F], l packing, k int) *matrix.Dense[F] {
	start := l.starts[k] - sum(l.counts[:l.owners[k]])
	return colsOf(block, start, start+l.lens[k])
}

// blocks yields each rank that has a block in a whole row, and that block.
func blocks[F float](row *matrix.Dense[F], l packing) iter.Seq2[int, *matrix.Dense[F]] {
	return divide(row, l.counts, colsOf)
}

// divide cuts m into consecutive pieces of so many rows or columns, and yields those that are not
// empty, with their indices.
func divide[F float](m *matrix.Dense[F], counts []int, cut func(m *matrix.Dense[F], from, to int) *matrix.Dense[F]) iter.Seq2[int, *matrix.Dense[F]] {
	return func(yield func(int, *matrix.Dense[F]) bool) {
		start := 0
		for i, n := range counts {
			if n > 0 && !yield(i, cut(m, start, start+n)) {
				return
			}
			start += n
		}
	}
}

// equalRuns returns the lengths of n runs that divide total as equally as they can.
func equalRuns(total, n int) []int {
	runs := make([]int, n)
	for j := range runs {
		runs[j] = (j+1)*total/n - j*total/n
	}
	return runs
}

// overlaps takes two divisions of the same items into runs. It returns how many items run i
// of ours has in common with each of theirs.
func overlaps(ours, theirs []int, i int) []int {
	from, start := sum(ours[:i]), 0
	common := make([]int, len(theirs))
	for j, n := range theirs {
		common[j] = max(0, min(from+ours[i], start+n)-max(from, start))
		start += n
	}
	return common
}

func sum(counts []int) (total int) {
	for _, n := range counts {
		total += n
	}
	return total
}
