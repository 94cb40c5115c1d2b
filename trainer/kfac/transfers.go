package kfac

import (
	"context"
	"time"

	"github.com/lbcomm/lbcomm/async"
	"github.com/lbcomm/lbcomm/engine"
)

// transfers moves data between the primary and the secondary grid. Each transfer of
// data is a collective of both, so that sides which fall out of step get an error.
type transfers[T float] struct {
	both               *engine.Comm
	primary, secondary []int // ranks in both
	place              int   // this rank's index in its list
	onPrimary          bool
	async              bool
	stalled            *time.Duration

	pending []*async.Request
	sending []T // the records that a pending transfer may still read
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
	defer measure(t.both, "kfac stalled", t.stalled)()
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

// startOutcome begins copying an outcome to the primary ranks, without its doubles.
func (t *transfers[T]) startOutcome(ctx context.Context, o *outcome[T]) {
	startCopy(ctx, t, o.summary, t.secondary, t.primary)
	startCopy(ctx, t, o.data, t.secondary, t.primary)
}

// moveDoubles follows startOutcome and finish, since only the summary tells the primary ranks
// whether there are any.
func (t *transfers[T]) moveDoubles(ctx context.Context, o *outcome[T]) error {
	if t.onPrimary {
		o.placeDoubles()
	}
	if len(o.doubles) > 0 {
		startCopy(ctx, t, o.doubles, t.secondary, t.primary)
	}
	return t.finish(ctx)
}

// sendRecords deals the primary ranks' records, of which each holds so many, to the secondary
// ranks in equal runs. They call receiveRecords. It returns a buffer that no transfer uses.
func (t *transfers[T]) sendRecords(ctx context.Context, records []T, held []int, recordLen int) ([]T, error) {
	send := t.noBlocks()
	for j, n := range overlaps(held, equalRuns(sum(held), len(t.secondary)), t.place, recordLen) {
		send.Counts[t.secondary[j]] = n
	}
	startAllToAll(ctx, t, nil, records, t.noBlocks(), send)
	if t.async {
		records, t.sending = t.sending, records
	}
	return records, t.finishUnlessAsync(ctx)
}

// receiveRecords returns this rank's run, in buffer if that has room.
func (t *transfers[T]) receiveRecords(ctx context.Context, buffer []T, held []int, recordLen int) ([]T, error) {
	recv := t.noBlocks()
	for i, n := range overlaps(equalRuns(sum(held), len(t.secondary)), held, t.place, recordLen) {
		recv.Counts[t.primary[i]] = n
	}
	records := resized(buffer, sum(recv.Counts))
	startAllToAll(ctx, t, records, nil, recv, t.noBlocks())
	return records, t.finish(ctx)
}

// listeners returns the ranks that this one makes announcements to. Those are messages from
// the first primary rank, and no collective, so that Close can make one without the others.
func (t *transfers[T]) listeners() []int {
	if t.both.Rank() != t.primary[0] {
		return nil
	}
	return t.secondary
}

func (t *transfers[T]) announce(ctx context.Context, message []float64) {
	for _, rank := range t.listeners() {
		t.start(ctx, func(ctx context.Context) *async.Request { return engine.ISend(ctx, t.both, message, rank, 0) })
	}
}

// announceStop sends an empty message, which needs no receive to be posted.
func (t *transfers[T]) announceStop(ctx context.Context) {
	var sends []*async.Request
	for _, rank := range t.listeners() {
		sends = append(sends, engine.ISend[float64](ctx, t.both, nil, rank, 0))
	}
	_ = async.WaitAll(sends...) // a rank that knew the number of steps may have closed
}

// listen fills message with the next announcement.
func (t *transfers[T]) listen(ctx context.Context, message []float64) error {
	end := measure(t.both, "kfac stalled", t.stalled)
	status, err := engine.Recv(ctx, t.both, message, t.primary[0], 0)
	end()
	if err != nil || status.Count > 0 {
		return err
	}
	if err := t.finish(ctx); err != nil { // other primary ranks may still await the last outcome
		return err
	}
	return finalError{ErrStopped}
}
