package fashion

import (
	"iter"
	"math/rand/v2"
)

// Batches yields the given number of mini-batches, each with its step. They walk
// through s in an order that is shuffled anew for each pass, the same on every
// rank. Of each batch of ranks×size images, the caller gets the size that are its own:
// unlike trainer.Sharding's, the shares are equal, so a plain average over ranks is exact.
func (s Set) Batches(steps, size, rank, ranks int) iter.Seq2[int, Set] {
	return s.Epochs(steps, 1, size, rank, ranks)
}

// Epochs yields the same images as Batches, in sets of perEpoch mini-batches each.
func (s Set) Epochs(epochs, perEpoch, size, rank, ranks int) iter.Seq2[int, Set] {
	return func(yield func(int, Set) bool) {
		random := rand.New(rand.NewPCG(1, 1))
		var queue []int
		for epoch := range epochs {
			var own []int
			for range perEpoch {
				for len(queue) < ranks*size {
					queue = append(queue, random.Perm(s.Len())...)
				}
				own = append(own, queue[rank*size:][:size]...)
				queue = queue[ranks*size:]
			}
			if !yield(epoch, s.Pick(own)) {
				return
			}
		}
	}
}
