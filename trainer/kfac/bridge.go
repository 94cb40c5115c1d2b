package kfac

import (
	"context"

	"github.com/lbcomm/lbcomm/async"
	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/lbcomm"
	"github.com/lbcomm/lbcomm/trainer/internal/accord"
)

// bridge moves data between the primary and the secondary grid. Each transfer is
// a collective of both, so that sides which fall out of step get an error.
type bridge[T float] struct {
	both, side         *engine.Comm
	primary, secondary []int // ranks in both
	onPrimary          bool
	async              bool
	pending            []*async.Request
}

// start begins a transfer. Its buffers are in use until the next finish.
func (b *bridge[T]) start(ctx context.Context, transfer func(context.Context) *async.Request) {
	// It may outlast this step, and so the step's context.
	b.pending = append(b.pending, transfer(context.WithoutCancel(ctx)))
}

// finish waits for all transfers.
func (b *bridge[T]) finish(ctx context.Context) error {
	if b.pending == nil {
		return nil
	}
	if ctx == nil {
		return accord.Invalid(op, "the context is nil")
	}
	defer context.AfterFunc(ctx, func() { _ = accord.Fail(b.both, op, ctx.Err()) })() // the transfers return it
	err := async.WaitAll(b.pending...)
	b.pending = nil
	return err
}

// settle waits for the transfers, unless this rank sent them asynchronously.
func (b *bridge[T]) settle(ctx context.Context) error {
	if b.async && b.onPrimary {
		return nil
	}
	return b.finish(ctx)
}

func startAllToAll[T, F float](ctx context.Context, b *bridge[T], dst, src []F, recv, send engine.Blocks) {
	b.start(ctx, func(ctx context.Context) *async.Request { return engine.IAllToAllV(ctx, b.both, dst, src, recv, send) })
}

func (b *bridge[T]) noBlocks() engine.Blocks {
	return engine.Blocks{Counts: make([]int, b.both.Size())}
}

// startCopy sends the whole of buffer from one side to the other: rank i of the
// receiving side gets it from rank i mod n of the sending one.
func startCopy[T, F float](ctx context.Context, b *bridge[T], buffer []F, from, to []int) {
	recv, send := b.noBlocks(), b.noBlocks()
	send.Offsets = make([]int, b.both.Size())
	var dst, src []F
	for i, receiver := range to {
		switch sender := from[i%len(from)]; b.both.Rank() {
		case sender:
			src, send.Counts[receiver] = buffer, len(buffer)
		case receiver:
			dst, recv.Counts[sender] = buffer, len(buffer)
		}
	}
	startAllToAll(ctx, b, dst, src, recv, send)
}

// moveWeights copies packed weights to the secondary ranks.
func (b *bridge[T]) moveWeights(ctx context.Context, weights []T) error {
	startCopy(ctx, b, weights, b.primary, b.secondary)
	return b.settle(ctx)
}

// startInverses begins copying inverses to the primary ranks.
func (b *bridge[T]) startInverses(ctx context.Context, inverses []T) {
	startCopy(ctx, b, inverses, b.secondary, b.primary)
}

// moveDoubles copies the float64 inverses of a float32 model, if there are any, to the primary ranks.
func (b *bridge[T]) moveDoubles(ctx context.Context, doubles []float64) error {
	if len(doubles) > 0 {
		startCopy(ctx, b, doubles, b.secondary, b.primary)
	}
	return b.finish(ctx)
}

// sendRecords deals the primary ranks' records, however many each has, to the
// secondary ranks in equal runs. They call receiveRecords.
func (b *bridge[T]) sendRecords(ctx context.Context, records []T, recordLen int) error {
	held, err := lbcomm.AllGather(ctx, b.side, len(records)/recordLen)
	if err != nil {
		return err
	}
	send := b.noBlocks()
	for j, rank := range b.secondary {
		send.Counts[rank] = recordLen * overlap(held, b.side.Rank(), j, len(b.secondary))
	}
	b.startCounts(ctx, held)
	startAllToAll(ctx, b, nil, records, b.noBlocks(), send)
	return b.settle(ctx)
}

// receiveRecords returns this rank's run, in buffer if that has room.
func (b *bridge[T]) receiveRecords(ctx context.Context, buffer []T, recordLen int) ([]T, error) {
	held := make([]int, len(b.primary))
	b.startCounts(ctx, held)
	if err := b.finish(ctx); err != nil {
		return nil, err
	}
	recv := b.noBlocks()
	for i, rank := range b.primary {
		recv.Counts[rank] = recordLen * overlap(held, i, b.side.Rank(), len(b.secondary))
	}
	n := sum(recv.Counts)
	records := resized(buffer, n)
	startAllToAll(ctx, b, records, nil, recv, b.noBlocks())
	return records, b.finish(ctx)
}

// startCounts tells the secondary ranks how many records each primary rank holds.
func (b *bridge[T]) startCounts(ctx context.Context, held []int) {
	b.start(ctx, func(ctx context.Context) *async.Request { return engine.IBroadcast(ctx, b.both, held, b.primary[0]) })
}

// overlap returns how many of holder i's records fall into run j of n equal runs.
func overlap(held []int, i, j, n int) int {
	start, total := sum(held[:i]), sum(held)
	return max(0, min(start+held[i], (j+1)*total/n)-max(start, j*total/n))
}
