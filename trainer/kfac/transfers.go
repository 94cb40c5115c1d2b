package kfac

import (
	"context"

	"github.com/lbcomm/lbcomm/async"
	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/lbcomm"
)

// transfers moves data between the primary and the secondary grid. Each transfer is
// a collective of both, so that sides which fall out of step get an error.
type transfers[T float] struct {
	both, side         *engine.Comm
	primary, secondary []int // ranks in both
	onPrimary          bool
	async              bool
	pending            []*async.Request
}

// start begins a transfer. Its buffers are in use until the next finish.
func (t *transfers[T]) start(ctx context.Context, transfer func(context.Context) *async.Request) {
	// It may outlast this step, and so the step's context.
	t.pending = append(t.pending, transfer(context.WithoutCancel(ctx)))
}

// finish waits for all transfers.
func (t *transfers[T]) finish(ctx context.Context) error {
	if t.pending == nil {
		return nil
	}
	if ctx == nil {
		return invalid("the context is nil")
	}
	defer context.AfterFunc(ctx, func() { _ = t.both.Fail(op, ctx.Err()) })() // the transfers return it
	err := async.WaitAll(t.pending...)
	t.pending = nil
	return err
}

// finishUnlessAsync waits for the transfers, unless this is a primary rank with Async.
func (t *transfers[T]) finishUnlessAsync(ctx context.Context) error {
	if t.async && t.onPrimary {
		return nil
	}
	return t.finish(ctx)
}

func startAllToAll[T, F float](ctx context.Context, t *transfers[T], dst, src []F, recv, send engine.Blocks) {
	t.start(ctx, func(ctx context.Context) *async.Request { return engine.IAllToAllV(ctx, t.both, dst, src, recv, send) })
}

func (t *transfers[T]) noBlocks() engine.Blocks {
	return engine.Blocks{Counts: make([]int, t.both.Size())}
}

// startCopy sends the whole of buffer from one side to the other: rank i of the
// receiving side gets it from rank i mod n of the sending one.
func startCopy[T, F float](ctx context.Context, t *transfers[T], buffer []F, from, to []int) {
	recv, send := t.noBlocks(), t.noBlocks()
	send.Offsets = make([]int, t.both.Size())
	var dst, src []F
	for i, receiver := range to {
		switch sender := from[i%len(from)]; t.both.Rank() {
		case sender:
			src, send.Counts[receiver] = buffer, len(buffer)
		case receiver:
			dst, recv.Counts[sender] = buffer, len(buffer)
		}
	}
	startAllToAll(ctx, t, dst, src, recv, send)
}

// moveWeights copies packed weights to the secondary ranks.
func (t *transfers[T]) moveWeights(ctx context.Context, weights []T) error {
	startCopy(ctx, t, weights, t.primary, t.secondary)
	return t.finishUnlessAsync(ctx)
}

// startInverses begins copying inverses to the primary ranks.
func (t *transfers[T]) startInverses(ctx context.Context, inverses []T) {
	startCopy(ctx, t, inverses, t.secondary, t.primary)
}

// moveDoubles copies the float64 inverses of a float32 model, if there are any, to the primary ranks.
func (t *transfers[T]) moveDoubles(ctx context.Context, doubles []float64) error {
	if len(doubles) > 0 {
		startCopy(ctx, t, doubles, t.secondary, t.primary)
	}
	return t.finish(ctx)
}

// sendRecords deals the primary ranks' records, however many each has, to the
// secondary ranks in equal runs. They call receiveRecords.
func (t *transfers[T]) sendRecords(ctx context.Context, records []T, recordLen int) error {
	held, err := lbcomm.AllGather(ctx, t.side, len(records)/recordLen)
	if err != nil {
		return err
	}
	send := t.noBlocks()
	for j, rank := range t.secondary {
		send.Counts[rank] = recordLen * overlap(held, t.side.Rank(), j, len(t.secondary))
	}
	t.startCounts(ctx, held)
	startAllToAll(ctx, t, nil, records, t.noBlocks(), send)
	return t.finishUnlessAsync(ctx)
}

// receiveRecords returns this rank's run, in buffer if that has room.
func (t *transfers[T]) receiveRecords(ctx context.Context, buffer []T, recordLen int) ([]T, error) {
	held := make([]int, len(t.primary))
	t.startCounts(ctx, held)
	if err := t.finish(ctx); err != nil {
		return nil, err
	}
	recv := t.noBlocks()
	for i, rank := range t.primary {
		recv.Counts[rank] = recordLen * overlap(held, i, t.side.Rank(), len(t.secondary))
	}
	n := sum(recv.Counts)
	records := resized(buffer, n)
	startAllToAll(ctx, t, records, nil, recv, t.noBlocks())
	return records, t.finish(ctx)
}

// startCounts tells the secondary ranks how many records each primary rank holds.
func (t *transfers[T]) startCounts(ctx context.Context, held []int) {
	t.start(ctx, func(ctx context.Context) *async.Request { return engine.IBroadcast(ctx, t.both, held, t.primary[0]) })
}

// overlap returns how many of holder i's records fall into run j of n equal runs.
func overlap(held []int, i, j, n int) int {
	start, total := sum(held[:i]), sum(held)
	return max(0, min(start+held[i], (j+1)*total/n)-max(start, j*total/n))
}
