package staged

import (
	"cmp"
	"context"

	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/gpu"
	"github.com/lbcomm/lbcomm/internal/gpu/driver"
)

// piece is device memory that a transfer sends or receives.
type piece struct {
	ptr   driver.Ptr
	bytes int
	skip  bool // it has its place in a chunk, but is not copied
}

// transfer is a rank's part in a staged call. Round r takes the r-th window of
// every piece.
type transfer struct {
	out, in []piece
	// All ranks agree on the most pieces that any has, and the longest's bytes.
	pieces, longest int
	// inPlace puts the chunk that arrives where the one that leaves is, so that the
	// host works in its cache.
	inPlace bool
}

// chunk is one window of each piece, packed in pinned memory.
type chunk struct {
	data   []byte
	pieces []piece
}

// windowOf returns how many bytes of each of so many pieces fit in a chunk.
func windowOf(c *gpu.Context, pieces int) int {
	const largestElement = 16
	return c.Tuning().ChunkBytes / pieces &^ (largestElement - 1)
}

// windows returns what a round takes of each piece.
func windows(pieces []piece, round, window int) []piece {
	parts := make([]piece, len(pieces))
	for i, p := range pieces {
		part := call.Span{Len: p.bytes}.Window(round*window, window)
		parts[i] = piece{p.ptr + driver.Ptr(part.Offset), part.Len, p.skip}
	}
	return parts
}

func newChunk(pieces []piece, round, window int, slot []byte) chunk {
	parts, total := windows(pieces, round, window), 0
	for _, p := range parts {
		total += p.bytes
	}
	return chunk{slot[:total], parts}
}

func (c chunk) counts(t elem.Type) []int {
	counts := make([]int, len(c.pieces))
	for i, p := range c.pieces {
		counts[i] = p.bytes / t.Size()
	}
	return counts
}

// run calls exchange on each round's chunks, while the GPU downloads the next and uploads
// the last.
func (t *transfer) run(s *gpu.Staging, exchange func(out, in chunk) error) error {
	down, up := copiers(s)
	window := windowOf(s.GPU, t.pieces)
	arrivals := &s.Up.Slots
	if t.inPlace {
		arrivals = &s.Down.Slots
	}

	next := newChunk(t.out, 0, window, s.Down.Slots[0])
	if err := down.start(0, next); err != nil {
		return err
	}
	for round := range (t.longest + window - 1) / window {
		slot, nextSlot, out := round%gpu.StagingSlots, (round+1)%gpu.StagingSlots, next
		if round+1 >= gpu.StagingSlots {
			if err := up.await(nextSlot); err != nil {
				return err
			}
		}
		next = newChunk(t.out, round+1, window, s.Down.Slots[nextSlot])
		if err := cmp.Or(down.start(nextSlot, next), down.await(slot)); err != nil {
			return err
		}
		in := newChunk(t.in, round, window, arrivals[slot])
		if err := exchange(out, in); err != nil {
			return err
		}
		if err := up.start(slot, in); err != nil {
			return err
		}
	}
	return nil
}

// copier downloads or uploads chunks.
type copier struct {
	gpu   *gpu.Context
	queue *gpu.CopyQueue
	copy  func(host []byte, p driver.Ptr, s driver.Stream) error
}

func copiers(s *gpu.Staging) (down, up copier) {
	c := s.GPU
	upload := func(host []byte, p driver.Ptr, s driver.Stream) error { return c.Upload(p, host, s) }
	return copier{c, &s.Down, c.Download}, copier{c, &s.Up, upload}
}

// start copies a packed chunk.
func (c copier) start(slot int, k chunk) error {
	offset := 0
	return c.startEach(slot, k.pieces, func(i int) []byte {
		offset += k.pieces[i].bytes
		return k.data[offset-k.pieces[i].bytes:]
	})
}

// startEach copies pieces. It asks host where each begins, in order.
func (c copier) startEach(slot int, pieces []piece, host func(i int) []byte) error {
	started := false
	for i, p := range pieces {
		if memory := host(i); p.bytes > 0 && !p.skip {
			if err := c.copy(memory[:p.bytes], p.ptr, c.queue.Stream); err != nil {
				return err
			}
			started = true
		}
	}
	if !started {
		return nil
	}
	return c.gpu.Record(c.queue.Copied[slot], c.queue.Stream)
}

func (c copier) await(slot int) error {
	return gpu.Poll(context.Background(), func() (bool, error) { return c.gpu.EventDone(c.queue.Copied[slot]) })
}
