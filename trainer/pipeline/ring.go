package pipeline

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/lbcomm/lbcomm/async"
	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/matrix"
)

// One tag serves all messages, since those from one rank to another arrive in order.
const tag = 0

// A ring holds the matrices that travel one way between this stage and a neighbour.
// Micro-batches take its buffers in turn. Without a neighbour it has none.
type ring[T engine.Number] struct {
	peer, cols int
	buffers    []buffer[T]
	depth      int // how many of them this run uses
}

type buffer[T engine.Number] struct {
	memory   *matrix.Dense[T]
	transfer *async.Request // nil unless one has started and nobody has waited for it
}

// reserve provides depth buffers of at least the given rows. It never shrinks one.
func (r *ring[T]) reserve(s matrix.Stream, depth, rows int) error {
	if r.peer == noRank {
		return nil
	}
	for len(r.buffers) < depth {
		r.buffers = append(r.buffers, buffer[T]{})
	}
	r.depth = depth
	for i := range depth {
		if err := r.buffers[i].grow(s, rows, r.cols); err != nil {
			return err
		}
	}
	return nil
}

func (b *buffer[T]) grow(s matrix.Stream, rows, cols int) (err error) {
	if b.memory != nil {
		if capacity, _ := b.memory.Dims(); capacity >= rows {
			return nil
		}
	}
	if err := b.memory.Free(); err != nil {
		return err
	}
	b.memory, err = matrix.NewDenseOn[T](s, rows, cols)
	return err
}

// of returns a micro-batch's buffer.
func (r *ring[T]) of(index int) *buffer[T] { return &r.buffers[index%r.depth] }

// acquire waits for the last transfer of a micro-batch's buffer, and returns its first
// rows, or nil without a neighbour.
func (r *ring[T]) acquire(index, rows int) (*matrix.Dense[T], error) {
	if r.peer == noRank {
		return nil, nil
	}
	b := r.of(index)
	return b.memory.Slice(0, rows, 0, r.cols), b.wait()
}

// receive starts to fill a micro-batch's buffer.
func (r *ring[T]) receive(ctx context.Context, c *engine.Comm, index, rows int) error {
	m, err := r.acquire(index, rows)
	if m == nil || err != nil {
		return err
	}
	return r.of(index).track(matrix.IRecv(ctx, c, m, r.peer, tag, nil))
}

// send starts to send a micro-batch's buffer.
func (r *ring[T]) send(ctx context.Context, c *engine.Comm, index, rows int) error {
	m, err := r.acquire(index, rows)
	if m == nil || err != nil {
		return err
	}
	transfer := matrix.ISend(ctx, c, m, r.peer, tag)
	if m.Stream() == nil {
		poll(transfer)
	}
	return r.of(index).track(transfer)
}

// pollLimit covers a rendezvous within a node, and the copy of about a megabyte.
const pollLimit = 300 * time.Microsecond

// poll briefly advances a send before the next pass takes the core. A large message moves only
// while its sender advances it, and the engine's background goroutine takes that over only after
// about a millisecond. The receiver, which is often idle already, would wait that long.
func poll(send *async.Request) {
	for start := time.Now(); time.Since(start) < pollLimit; {
		if done, _ := send.Test(); done {
			return
		}
	}
}

// track keeps a transfer that has just started. If it was refused, no other rank knows,
// so the error cannot wait until the buffer is needed again.
func (b *buffer[T]) track(transfer *async.Request) error {
	b.transfer = transfer
	_, err := transfer.Test()
	return err
}

func (b *buffer[T]) wait() error {
	err := b.transfer.Wait()
	b.transfer = nil
	return err
}

// drain waits for all transfers, and returns the first error.
func (r *ring[T]) drain() (err error) {
	for i := range r.buffers {
		err = cmp.Or(err, r.buffers[i].wait())
	}
	return err
}

func (r *ring[T]) free() (err error) {
	for _, b := range r.buffers {
		err = errors.Join(err, b.memory.Free())
	}
	r.buffers = nil
	return err
}
