package comm

import (
	"context"
	"fmt"
	"slices"

	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/codec"
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/fault"
)

// FoldOp is the name, in errors and counters, of a reduction by the program's own function.
const FoldOp = "allreducefunc"

const (
	// gatherUpTo is the most bytes of all ranks together that a reproducible fold gathers at once.
	gatherUpTo = 512 << 10
	nobody     = -1
)

// An Accumulator is the reduction of a run of ranks that starts with this one.
type Accumulator struct {
	// Size is the length of Bytes on all ranks. With 0, each rank announces its own.
	Size int
	// Bytes returns what it holds.
	Bytes func() ([]byte, error)
	// Add folds in the Bytes of the run that follows, and does not keep them.
	Add func(next []byte) error
}

// A Folder makes reductions whose operator is the program's. No plan can, since plans
// run under the engine's lock. It serves the body of one exclusive call.
type Folder struct {
	comm       *Comm
	nested     call.Runner
	send, recv []int // the counts of a step; all zero between steps
	room       []byte
}

// NewFolder returns a Folder that makes its collectives on nested.
func (c *Comm) NewFolder(nested call.Runner) *Folder {
	return &Folder{comm: c, nested: nested, send: make([]int, c.Size()), recv: make([]int, c.Size())}
}

// Fold leaves the reduction of all ranks in rank 0's acc. Only that rank has then heard
// from all, so the others must hear from it before their call succeeds.
func (f *Folder) Fold(ctx context.Context, acc Accumulator) error {
	if f.comm.settings.reproducible && f.comm.Size() > 3 { // up to three, the tree is a left fold
		return f.foldLeft(ctx, acc)
	}
	me, n := f.comm.Rank(), f.comm.Size()
	for d := 1; d < n; d *= 2 { // a binomial tree
		to, from := nobody, nobody
		switch {
		case me%(2*d) == d:
			to = me - d
		case me%(2*d) == 0 && me+d < n:
			from = me + d
		}
		if err := f.step(ctx, acc, to, from); err != nil {
			return err
		}
	}
	return nil
}

// foldLeft has rank 0 add the others in order. It gathers them if they are short, and
// otherwise takes one at a time.
func (f *Folder) foldLeft(ctx context.Context, acc Accumulator) error {
	me, n := f.comm.Rank(), f.comm.Size()
	own, err := acc.Bytes()
	if err != nil {
		return err
	}
	lengths := slices.Repeat([]int64{int64(len(own))}, n)
	if acc.Size == 0 {
		all := call.Spec{Verb: call.AllGather, Type: elem.Int64, Dst: elem.Bytes(lengths), Src: elem.Bytes(lengths[me : me+1])}
		if _, err := f.nested.Run(ctx, all); err != nil {
			return err
		}
	}
	if slices.Min(lengths) >= 0 && slices.Max(lengths) <= int64(gatherUpTo/n) {
		return f.foldGathered(ctx, acc, own, lengths)
	}
	for rank := 1; rank < n; rank++ {
		to, from := nobody, nobody
		switch me {
		case rank:
			to = 0
		case 0:
			from = rank
		}
		if err := f.step(ctx, acc, to, from); err != nil {
			return err
		}
	}
	return nil
}

// foldGathered pads the ranks' bytes to one length, since only equal blocks are gathered by a tree.
func (f *Folder) foldGathered(ctx context.Context, acc Accumulator, own []byte, lengths []int64) error {
	row, isRoot := int(slices.Max(lengths)), f.comm.Rank() == 0
	rows := f.reserve(row)
	if isRoot {
		rows = f.reserve(row * len(lengths))
	}
	copy(rows, own)
	if _, err := f.nested.Run(ctx, call.Spec{Verb: call.Gather, Type: elem.Uint8, Dst: rows, Src: rows[:row]}); err != nil {
		return err
	}
	for rank := 1; isRoot && rank < len(lengths); rank++ {
		if err := acc.Add(rows[rank*row:][:lengths[rank]]); err != nil {
			return err
		}
	}
	return nil
}

// step is a collective in which this rank gives acc to a rank, adds another's, or does neither.
func (f *Folder) step(ctx context.Context, acc Accumulator, to, from int) (err error) {
	var own, next []byte
	if to != nobody {
		own, err = acc.Bytes()
		if err != nil {
			return err
		}
	}
	length := acc.Size
	if length == 0 {
		length, err = f.announce(ctx, len(own), to, from)
		if err != nil {
			return err
		}
	}
	if from != nobody {
		next = f.reserve(length)
	}
	if err := f.move(ctx, next, own, to, from); err != nil || from == nobody {
		return err
	}
	return acc.Add(next)
}

// announce tells a rank this one's length, and returns another's.
func (f *Folder) announce(ctx context.Context, own, to, from int) (int, error) {
	lengths := []int64{0, int64(own)}
	if err := f.move(ctx, elem.Bytes(lengths[:1]), elem.Bytes(lengths[1:]), to, from); err != nil {
		return 0, err
	}
	if lengths[0] < 0 || lengths[0] > codec.MaxSize {
		return 0, fmt.Errorf("%w: a peer announced a value of %d bytes; the limit is %d", fault.ErrInvalid, lengths[0], codec.MaxSize)
	}
	return int(lengths[0]), nil
}

// move sends src and receives dst. It is a collective and not two messages, so that the
// frames carry the call's signature, and a stall is diagnosed as the call's.
func (f *Folder) move(ctx context.Context, dst, src []byte, to, from int) error {
	if to != nobody {
		f.send[to] = len(src)
	}
	if from != nobody {
		f.recv[from] = len(dst)
	}
	_, err := f.nested.Run(ctx, call.Spec{
		Verb: call.AllToAllV, Type: elem.Uint8, Sparse: true, Unchecked: true,
		Dst: dst, Src: src, Send: call.Blocks{Counts: f.send}, Recv: call.Blocks{Counts: f.recv},
	})
	clear(f.send)
	clear(f.recv)
	return err
}

// reserve returns n bytes that are aligned for any element, in place of those that it last returned.
func (f *Folder) reserve(n int) []byte {
	if len(f.room) < n {
		f.room = elem.Bytes(make([]uint64, (n+7)/8))
	}
	return f.room[:n]
}
