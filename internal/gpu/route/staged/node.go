package staged

import (
	"cmp"
	"context"
	"slices"

	"github.com/lbcomm/lbcomm/internal/backend"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/gpu"
	"github.com/lbcomm/lbcomm/internal/kernel/reduce"
	"github.com/lbcomm/lbcomm/internal/sys"
)

const (
	// maxNodeRanks bounds the memory of a nodeBuffer.
	maxNodeRanks = 16
	// foldBytes keeps a fold's partial results in the first-level cache.
	foldBytes = 16 << 10
	cacheLine = 64
)

// A nodeBuffer is pinned memory that all ranks of a communicator have mapped. Each downloads
// into a row of its own, and uploads straight from its peers' rows. In a reduction each folds
// its share of the rows into one more, in the order of the ranks.
type nodeBuffer struct {
	off      bool   // the ranks cannot have one
	memory   []byte // for each slot, a chunk from each rank and one of results
	pinnedOn *gpu.Context
	partial  []byte
}

// open makes the buffer at the first call that is worth it, on all ranks or on none.
func (b *nodeBuffer) open(ctx context.Context, slot backend.Slot, c *gpu.Call) error {
	chunk := c.GPU.Tuning().ChunkBytes
	if b.off || b.memory != nil || c.Longest < chunk/16 {
		return nil
	}
	bytes := gpu.StagingSlots * (c.Layout.Ranks + 1) * chunk
	var offer sys.Offer
	if c.Layout.Rank == 0 {
		offer = sys.NewOffer(bytes)
		defer offer.Withdraw()
	}
	if _, err := slot.Run(ctx, call.Spec{Verb: call.Broadcast, Type: elem.Uint8, Dst: gpu.BytesOf(&offer)}); err != nil {
		return err
	}
	b.memory = offer.Accept(bytes)
	if b.memory != nil && c.GPU.Register(b.memory) == nil {
		b.pinnedOn = c.GPU
	}
	opened, err := gpu.OnAllRanks(ctx, slot, b.pinnedOn != nil)
	if opened {
		return nil
	}
	b.off = true
	return cmp.Or(err, b.close())
}

func (b *nodeBuffer) close() (err error) {
	if b.pinnedOn != nil {
		err = b.pinnedOn.Unregister(b.memory)
	}
	sys.Unmap(b.memory)
	b.memory, b.pinnedOn = nil, nil
	return err
}

// row returns a rank's chunk in a round. The one after the last rank's holds the results.
func (b *nodeBuffer) row(c *gpu.Call, round, rank int) []byte {
	chunk := c.GPU.Tuning().ChunkBytes
	return b.memory[(round%gpu.StagingSlots*(c.Layout.Ranks+1)+rank)*chunk:][:chunk]
}

// run carries a transfer. The blocks of a split src lie one window apart in their row. The
// next call cannot overwrite a row too soon, as it starts with a collective of its own.
func (b *nodeBuffer) run(ctx context.Context, slot backend.Slot, c *gpu.Call, t *transfer, s *gpu.Staging) error {
	l := &c.Layout
	down, up := copiers(s)
	window, own := windowOf(c.GPU, len(t.out)), 0 // own is where a row has this rank's block
	if l.SplitSrc {
		own = l.Rank * window
	}
	download := func(round int) error {
		row := b.row(c, round, l.Rank)
		return down.startEach(round%gpu.StagingSlots, windows(t.out, round, window), func(to int) []byte { return row[to*window:] })
	}
	firstRow, _ := peers(l, l.SplitDst, l.FromRoot)
	if c.Verb.Reduces() {
		firstRow = l.Ranks
	}

	if err := download(0); err != nil {
		return err
	}
	for round := range (t.longest + window - 1) / window {
		// After the barrier all rows of this round are full, and those of the next are free.
		if err := cmp.Or(down.await(round%gpu.StagingSlots), up.await((round+1)%gpu.StagingSlots)); err != nil {
			return err
		}
		if err := gpu.Barrier(ctx, slot); err != nil {
			return err
		}
		if err := download(round + 1); err != nil {
			return err
		}
		if c.Verb.Reduces() {
			if err := b.reduce(ctx, slot, c, round, window); err != nil {
				return err
			}
		}
		arrived := func(i int) []byte { return b.row(c, round, firstRow+i)[own:] }
		if err := up.startEach(round%gpu.StagingSlots, windows(t.in, round, window), arrived); err != nil {
			return err
		}
	}
	return nil
}

// reduce returns once the results that this rank needs are there.
func (b *nodeBuffer) reduce(ctx context.Context, slot backend.Slot, c *gpu.Call, round, window int) error {
	l := &c.Layout
	if l.SplitSrc {
		b.fold(c, round, call.Span{Offset: l.Rank * window, Len: l.Received(l.Rank).Window(round*window, window).Len})
		return nil
	}
	b.fold(c, round, call.Span{Len: min(window, c.Longest-round*window)}.Share(l.Rank, l.Ranks, cacheLine))
	return gpu.Barrier(ctx, slot)
}

func (b *nodeBuffer) fold(c *gpu.Call, round int, share call.Span) {
	kernel, ranks := reduce.For(c.Type, c.Op), c.Layout.Ranks
	partialBytes := func(bytes int) int { return bytes / c.Type.Size() * kernel.PartialSize }
	b.partial = slices.Grow(b.partial, partialBytes(foldBytes))
	for done := 0; done < share.Len; done += foldBytes {
		part := share.Window(done, foldBytes)
		row := func(rank int) []byte { return part.Of(b.row(c, round, rank)) }
		kernel.Fold(row(ranks), b.partial[:partialBytes(part.Len)], ranks, row)
	}
}
