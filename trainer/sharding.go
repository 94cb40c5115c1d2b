package trainer

import (
	"math/rand/v2"
	"slices"
)

// maxSamples keeps an epoch's order within 8 GiB.
const maxSamples = 1 << 30

// Sharding deals a data set out to ranks, without communication. Each epoch is a
// new shuffle, cut into mini-batches that depend on nothing but these fields, so a
// run sees the same batches on any number of ranks.
type Sharding struct {
	// Samples is the size of the data set, at most 2³⁰.
	Samples int
	// Batch is the size of a mini-batch over all ranks. An epoch's last may be smaller.
	Batch int
	Seed  uint64
}

// Epoch returns, for each step of an epoch, the indices of the samples that fall
// to one of the ranks. Every sample goes to exactly one rank, and all ranks get
// the same number of steps. Their shares of a step differ by one at most, and may
// be empty: pass the share's length to [Synchronizer.Begin].
func (s Sharding) Epoch(epoch, rank, ranks int) ([][]int, error) {
	const op = "sharding"
	switch {
	case s.Samples < 0 || s.Samples > maxSamples:
		return nil, invalid(op, "%d samples; allowed are 0 to %d", s.Samples, maxSamples)
	case s.Batch < 1:
		return nil, invalid(op, "a batch of %d; it needs at least 1 sample", s.Batch)
	case rank < 0 || rank >= ranks:
		return nil, invalid(op, "rank %d of %d; it must be at least 0, and below their number", rank, ranks)
	}
	order := rand.New(rand.NewPCG(s.Seed, uint64(epoch))).Perm(s.Samples)
	var steps [][]int
	for batch := range slices.Chunk(order, s.Batch) {
		each, extra := len(batch)/ranks, len(batch)%ranks
		start := func(rank int) int { return rank*each + min(rank, extra) }
		steps = append(steps, slices.Clone(batch[start(rank):start(rank+1)]))
	}
	return steps, nil
}
