package ltfb

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
)

// Strategy decides which models replace which after a round. The zero value is [Pairwise].
type Strategy struct {
	kind kind
	size int // of the elite or of the sample; it may exceed the trainers that remain
}

type kind int

const (
	pairwise kind = iota
	truncation
	evolution
)

// Pairwise pairs the trainers at random. Partners swap models, and each scores both on its
// own data. A trainer adopts its partner's model only if that scores strictly higher. With
// an odd number of trainers, one sits the round out.
func Pairwise() Strategy { return Strategy{} }

// Truncation is truncation selection. The best k trainers keep their models, and the trainer
// in place i, counted from 0, adopts that of place i mod k if it scores strictly higher. Equal
// scores are placed by trainer index. NaN is never among the best: if fewer than k scores are
// numbers, k is their count.
//
// It compares the scores of different trainers, so all should score on the same data.
func Truncation(k int) Strategy { return Strategy{truncation, k} }

// RegularizedEvolution draws a random sample of the trainers, or all if there are no more.
// The best model in it replaces the oldest of all, however good that is. If they are the same
// model, its trainer adopts its own, so that OnMatch may mutate it. Among equal scores the
// first drawn is the best, and among equal ages the lowest trainer index is the oldest.
// A sample whose scores are all NaN replaces nothing.
//
// It compares the scores of different trainers, so all should score on the same data.
func RegularizedEvolution(sample int) Strategy { return Strategy{evolution, sample} }

// String returns the call that makes s, such as "Truncation(2)".
func (s Strategy) String() string {
	switch s.kind {
	case truncation:
		return fmt.Sprintf("Truncation(%d)", s.size)
	case evolution:
		return fmt.Sprintf("RegularizedEvolution(%d)", s.size)
	default:
		return "Pairwise()"
	}
}

// A standing is what the other trainers learn of a trainer's model.
type standing struct {
	Score float64
	Age   int
}

// nobody is the source of a trainer that is offered no model.
const nobody = -1

// sources returns, for each trainer, the one whose model it is offered. It depends on its
// arguments alone, so all ranks decide alike, and so does a tournament that has resumed.
func (s Strategy) sources(seed uint64, round int, standings []standing) []int {
	source := slices.Repeat([]int{nobody}, len(standings))
	order := rand.New(rand.NewPCG(seed, uint64(round))).Perm(len(standings))
	bestFirst := func(i, j int) int { return cmp.Compare(standings[j].Score, standings[i].Score) } // and NaN last
	isNaN := func(i int) bool { return math.IsNaN(standings[i].Score) }

	switch s.kind {
	case pairwise:
		for i := 1; i < len(order); i += 2 {
			source[order[i-1]], source[order[i]] = order[i], order[i-1]
		}
	case truncation:
		slices.SortFunc(order, func(i, j int) int { return cmp.Or(bestFirst(i, j), i-j) })
		elite := slices.DeleteFunc(slices.Clone(order[:min(s.size, len(order))]), isNaN)
		if len(elite) == 0 {
			break
		}
		for place, trainer := range order {
			if best := elite[place%len(elite)]; beats(standings[best].Score, standings[trainer].Score) {
				source[trainer] = best
			}
		}
	case evolution:
		best := slices.MinFunc(order[:min(s.size, len(order))], bestFirst)
		oldest := slices.MaxFunc(order, func(i, j int) int {
			return cmp.Or(cmp.Compare(standings[i].Age, standings[j].Age), j-i)
		})
		if !isNaN(best) {
			source[oldest] = best
		}
	}
	return source
}

func beats(challenger, holder float64) bool { return cmp.Less(holder, challenger) } // which puts NaN first
