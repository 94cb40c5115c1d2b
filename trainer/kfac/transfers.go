package kfac

import (
	"cmp"
	"context"
	"time"

	"github.com/lbcomm/lbcomm/async"
	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/matrix"
)

// transfers moves data between the primary and the secondary grid, in messages.
type transfers[T float] struct {
	both               *engine.Comm
	primary, secondary []int // ranks in both
	place              int   // this rank's index in its list
	onPrimary          bool
	async              bool
	stalled            *time.Duration

	pending []*async.Request
	sending buffer[T] // the records that a pending transfer may still read

	// host is set on a side that is on devices, if the other is not. Its messages then go through
	// host memory, and what has arrived there is uploaded by finish.
	host                         *memory
	stagedOutcome, stagedSamples buffer[T] // the second also for weights
	stagedDoubles                buffer[float64]
	uploads                      []func(context.Context) error
}

// The tags of the messages.
const (
	announcementTag = iota
	summaryTag
	dataTag // an outcome's in one direction, and records or weights in the other
	doublesTag
)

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
	err, uploads := async.WaitAll(t.pending...), t.uploads
	t.pending, t.uploads = nil, nil
	for i := 0; i < len(uploads) && err == nil; i++ {
		err = uploads[i](ctx)
	}
	return err
}

// finishUnlessAsync waits for the transfers, unless this is a primary rank with Async.
func (t *transfers[T]) finishUnlessAsync(ctx context.Context) error {
	if t.async && t.onPrimary {
		return nil
	}
	return t.finish(ctx)
}

// outgoing returns the matrix to send for m: m itself, or a copy in room on the host.
func outgoing[T, F float](ctx context.Context, t *transfers[T], m *matrix.Dense[F], room *buffer[F]) (*matrix.Dense[F], error) {
	if t.host == nil {
		return m, nil
	}
	staged, err := room.get(t.host, shapeOf(m))
	if err != nil {
		return nil, err
	}
	return staged, matrix.Copy(ctx, staged, m)
}

// incoming returns the matrix to receive in for m: m itself, or one in room on the host.
func incoming[T, F float](t *transfers[T], m *matrix.Dense[F], room *buffer[F]) (*matrix.Dense[F], error) {
	if t.host == nil {
		return m, nil
	}
	staged, err := room.get(t.host, shapeOf(m))
	t.uploads = append(t.uploads, func(ctx context.Context) error { return matrix.Copy(ctx, m, staged) })
	return staged, err
}

func startSend[T, F float](ctx context.Context, t *transfers[T], m *matrix.Dense[F], to, tag int) {
	t.start(ctx, func(ctx context.Context) *async.Request { return matrix.ISend(ctx, t.both, m, to, tag) })
}

func startRecv[T, F float](ctx context.Context, t *transfers[T], m *matrix.Dense[F], from, tag int) {
	t.start(ctx, func(ctx context.Context) *async.Request { return matrix.IRecv(ctx, t.both, m, from, tag, nil) })
}

// startCopy sends the whole of m from one side to the other: rank i of the receiving side gets it
// from rank i mod n of the sending one. Without room, m is on the host on both.
func startCopy[T, F float](ctx context.Context, t *transfers[T], m *matrix.Dense[F], room *buffer[F], fromPrimary bool, tag int) (err error) {
	from, to := t.secondary, t.primary
	if fromPrimary {
		from, to = to, from
	}
	receives := t.onPrimary != fromPrimary
	switch {
	case room == nil:
	case receives:
		m, err = incoming(t, m, room)
	case t.place < len(to):
		m, err = outgoing(ctx, t, m, room)
	}
	if err != nil {
		return err
	}
	if receives {
		startRecv(ctx, t, m, from[t.place%len(from)], tag)
		return nil
	}
	for i := t.place; i < len(to); i += len(from) {
		startSend(ctx, t, m, to[i], tag)
	}
	return nil
}

// moveWeights copies packed weights to the secondary ranks.
func (t *transfers[T]) moveWeights(ctx context.Context, weights *matrix.Dense[T]) error {
	if err := startCopy(ctx, t, weights, &t.stagedSamples, true, dataTag); err != nil {
		return err
	}
	return t.finishUnlessAsync(ctx)
}

// startOutcome begins copying an outcome to the primary ranks, without its doubles.
func (t *transfers[T]) startOutcome(ctx context.Context, o *outcome[T]) error {
	return cmp.Or(startCopy(ctx, t, asRow(o.summary), nil, false, summaryTag), startCopy(ctx, t, o.data, &t.stagedOutcome, false, dataTag))
}

// moveDoubles follows startOutcome and finish, since only the summary tells the primary ranks
// whether there are any.
func (t *transfers[T]) moveDoubles(ctx context.Context, o *outcome[T]) error {
	if err := o.placeDoubles(); err != nil || lenOf(o.doubles) == 0 {
		return err
	}
	if err := startCopy(ctx, t, o.doubles, &t.stagedDoubles, false, doublesTag); err != nil {
		return err
	}
	return t.finish(ctx)
}

// sendRecords deals the primary ranks' records, of which each holds so many, to the secondary
// ranks in equal runs. They call receiveRecords. It leaves r with a buffer that no transfer uses.
func (t *transfers[T]) sendRecords(ctx context.Context, r *records[T], batch report) error {
	all, err := r.all(batch.positions)
	if err == nil {
		all, err = outgoing(ctx, t, all, &t.stagedSamples)
	}
	if err != nil {
		return err
	}
	for j, rows := range divide(all, overlaps(batch.held, equalRuns(sum(batch.held), len(t.secondary)), t.place), rowsOf) {
		startSend(ctx, t, rows, t.secondary[j], dataTag)
	}
	if t.async && t.host == nil {
		r.data, t.sending = t.sending, r.data
	}
	return t.finishUnlessAsync(ctx)
}

// receiveRecords replaces r's records with this rank's run.
func (t *transfers[T]) receiveRecords(ctx context.Context, r *records[T], batch report) error {
	counts := overlaps(equalRuns(sum(batch.held), len(t.secondary)), batch.held, t.place)
	r.count = sum(counts)
	all, err := r.all(batch.positions)
	if err == nil && r.count > 0 {
		all, err = incoming(t, all, &t.stagedSamples)
	}
	if err != nil {
		return err
	}
	for i, rows := range divide(all, counts, rowsOf) {
		startRecv(ctx, t, rows, t.primary[i], dataTag)
	}
	return t.finish(ctx)
}

// listeners returns the ranks that this one makes announcements to. They all come from
// the first primary rank, whose Close can so make one without the others.
func (t *transfers[T]) listeners() []int {
	if t.both.Rank() != t.primary[0] {
		return nil
	}
	return t.secondary
}

func (t *transfers[T]) announce(ctx context.Context, message []float64) {
	for _, rank := range t.listeners() {
		t.start(ctx, func(ctx context.Context) *async.Request {
			return engine.ISend(ctx, t.both, message, rank, announcementTag)
		})
	}
}

// announceStop sends an empty message, which needs no receive to be posted.
func (t *transfers[T]) announceStop(ctx context.Context) {
	var sends []*async.Request
	for _, rank := range t.listeners() {
		sends = append(sends, engine.ISend[float64](ctx, t.both, nil, rank, announcementTag))
	}
	_ = async.WaitAll(sends...) // a rank that knew the number of steps may have closed
}

// listen fills message with the next announcement.
func (t *transfers[T]) listen(ctx context.Context, message []float64) error {
	end := measure(t.both, "kfac stalled", t.stalled)
	status, err := engine.Recv(ctx, t.both, message, t.primary[0], announcementTag)
	end()
	if err != nil || status.Count > 0 {
		return err
	}
	if err := t.finish(ctx); err != nil { // other primary ranks may still await the last outcome
		return err
	}
	return finalError{ErrStopped}
}
