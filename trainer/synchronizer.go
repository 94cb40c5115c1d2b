package trainer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/lbcomm/lbcomm/async"
	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/matrix"
)

const (
	defaultBucketBytes = 1 << 20
	opSync             = "gradient sync"
)

type float interface{ float32 | float64 }

// SyncConfig tunes a [Synchronizer]. All ranks pass the same.
type SyncConfig struct {
	// BucketBytes is how many bytes of gradients travel in one allreduce; 0 means
	// 1 MiB. A larger gradient travels alone. Smaller buckets start sooner.
	BucketBytes int
	// BFloat16 sends gradients in 16 bits, of which 8 are precision. They are still
	// summed in float32. Device gradients are converted on the host, so Ready waits
	// for their stream: that pays only where the network is what limits a step.
	BFloat16 bool
	// InPlace lets gradients travel in their own memory, which saves two copies a step
	// and the buckets' memory. From Ready to Wait a gradient is then the Synchronizer's,
	// and the program must neither read nor write it. Gradients below 64 KiB are still
	// fused, since a copy costs them less than a call of their own. BFloat16 must
	// convert, and so overrides it.
	InPlace bool
}

// A Synchronizer averages gradients over the ranks of a communicator while they
// are still being computed. A step is one Begin, a Ready for each gradient as the
// backward pass finishes it, and one Wait.
//
// To accumulate gradients over micro-batches, pass Begin the samples of them all, add
// up each one's gradient times its share of them, and call Ready during the last.
//
// Gradients are fused into buckets, which start in a fixed order, so ranks may
// mark theirs in different orders. It has a communicator of its own, so the
// caller's stays free for other collectives during a step. Its methods are safe
// for concurrent use.
type Synchronizer[T float32 | float64] struct {
	comm    *engine.Comm
	buckets []*bucket[T] // in the order in which they start
	slots   map[*matrix.Dense[T]]*slot[T]

	mu       sync.Mutex      // guards what follows, and the buckets and slots
	ctx      context.Context // the step's; nil between steps
	weight   T               // of this rank's gradients, where the mean weight is 1
	requests []*async.Request
	counts   []int
	closed   bool
}

// NewSynchronizer registers the gradients of a model's parameters, in the order of
// the forward pass. It is a collective on c, whose ranks pass the same shapes; if
// they do not, or an argument is invalid, all get the same error and c stays sound.
// Gradients may be views, and may be empty, but must not overlap.
func NewSynchronizer[T float32 | float64](ctx context.Context, c *engine.Comm, grads []*matrix.Dense[T], cfg SyncConfig) (*Synchronizer[T], error) {
	cfg.BucketBytes = cmp.Or(cfg.BucketBytes, defaultBucketBytes)
	mine := matrix.Propose("grads", grads)
	mine.Args = append(mine.Args, fmt.Sprintf("%+v", cfg))
	if cfg.BucketBytes < 0 {
		mine.Invalid = fmt.Errorf("BucketBytes is %d; it must be positive, or 0 for the default", cfg.BucketBytes)
	}
	for i, g := range grads {
		if mine.Invalid == nil && g.Stream() != grads[0].Stream() {
			mine.Invalid = fmt.Errorf("gradients 0 and %d are in different places; all must be on the host, or on one stream", i)
		}
	}
	if i, j, found := matrix.FindOverlap(grads); found && mine.Invalid == nil {
		mine.Invalid = fmt.Errorf("grads[%d] and grads[%d] share memory; register tied weights' gradient once", i, j)
	}
	if err := c.Agree(ctx, opSync, mine); err != nil {
		return nil, err
	}
	comm, err := c.Dup(ctx, engine.WithName("gradients"))
	if err != nil {
		return nil, err
	}
	s := &Synchronizer[T]{comm: comm, slots: map[*matrix.Dense[T]]*slot[T]{}, counts: make([]int, c.Size())}
	for _, b := range fuse(grads, cfg) {
		if err := b.allocate(comm, cfg); err != nil {
			err = comm.Fail(opSync, err)
			_ = s.Close() // the first failure says more
			return nil, err
		}
		s.buckets = append(s.buckets, b)
		for _, slot := range b.slots {
			s.slots[slot.grad] = slot
		}
	}
	return s, nil
}

// Begin starts a step in which this rank's gradients are those of the mean loss
// over the given number of samples. It returns that number's sum over the ranks,
// and so waits for them all to begin. ctx governs the step until Wait returns.
//
// With no samples, a rank's gradients are not read, and it may go straight to Wait.
func (s *Synchronizer[T]) Begin(ctx context.Context, samples int) (total int, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx != nil {
		return 0, invalid(opSync, "Begin during a step; call Wait first")
	}
	mine := s.counts[s.comm.Rank():][:1]
	mine[0] = samples
	if err := engine.AllGather(ctx, s.comm, s.counts, mine); err != nil {
		return 0, err
	}
	for rank, n := range s.counts {
		if total += n; n < 0 || total < 0 {
			refusal := invalid(opSync, "rank %d passed %d samples; none may be negative, and their sum must fit an int", s.comm.WorldRank(rank), n)
			refusal.Ranks = []int{s.comm.WorldRank(rank)}
			return 0, refusal
		}
	}
	// With equal shares the weight is exactly 1, and packing is a plain copy.
	s.ctx, s.weight = ctx, T(float64(samples)*float64(len(s.counts))/float64(max(1, total)))
	for _, b := range s.buckets {
		b.reset()
	}
	return total, nil
}

// Ready marks a registered gradient as final for this step, and starts the buckets
// that it completes. It does not wait for other ranks. Unless InPlace is set, the
// gradient has been copied, and stays as it is until Wait.
func (s *Synchronizer[T]) Ready(grad *matrix.Dense[T]) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.checkInStep("Ready"); err != nil {
		return err
	}
	switch slot := s.slots[grad]; {
	case slot == nil:
		return invalid(opSync, "Ready of a matrix that is not registered; pass a pointer that NewSynchronizer was given")
	case slot.ready:
		return invalid(opSync, "Ready of gradient %d twice in one step", slot.index)
	default:
		return s.readyLocked(slot)
	}
}

func (s *Synchronizer[T]) checkInStep(method string) error {
	switch {
	case s.closed:
		return &engine.OpError{Op: opSync, Err: engine.ErrClosed}
	case s.ctx == nil:
		return invalid(opSync, "%s outside a step; call Begin first", method)
	default:
		return nil
	}
}

func (s *Synchronizer[T]) readyLocked(slot *slot[T]) error {
	slot.ready = true
	if err := slot.bucket.buffer.Pack(s.ctx, slot, s.weight); err != nil {
		return s.comm.Fail(opSync, err) // or peers would wait for the bucket
	}
	slot.bucket.missing--
	for _, next := range s.buckets[len(s.requests):] {
		if next.missing > 0 {
			break
		}
		s.requests = append(s.requests, next.buffer.Start(s.ctx))
	}
	return nil
}

// Wait ends the step. It takes the gradients that were not marked as they are, and
// replaces every gradient by the mean over all ranks' samples, the same bits on
// each rank; by zeros if there were none. On a device the results are in the order
// of the stream. After an error the gradients' content is undefined.
func (s *Synchronizer[T]) Wait() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.checkInStep("Wait"); err != nil {
		return err
	}
	var err error
	for _, b := range s.buckets {
		for _, slot := range b.slots {
			if err == nil && !slot.ready {
				err = s.readyLocked(slot)
			}
		}
	}
	for i, request := range s.requests {
		err = cmp.Or(err, request.Wait()) // even after a failure, so that all let go of their memory
		if err == nil {
			err = s.buckets[i].unpack(s.ctx)
		}
	}
	if err == nil && len(s.requests) < len(s.buckets) {
		err = s.comm.Err() // a Ready has failed
	}
	s.ctx, s.requests = nil, s.requests[:0]
	return err
}

// Close frees the buckets and the communicator. It is local, and may be repeated.
// A step in progress fails.
func (s *Synchronizer[T]) Close() error {
	// This comes before the lock, which a Begin or Wait holds while it blocks.
	errs := []error{s.comm.Close()}
	s.mu.Lock()
	defer s.mu.Unlock()
	_ = async.WaitAll(s.requests...) // they have only to let go of the buckets
	for _, b := range s.buckets {
		errs = append(errs, b.buffer.Free())
	}
	s.closed, s.ctx, s.buckets, s.slots, s.requests = true, nil, nil, nil, nil
	return errors.Join(errs...)
}

// invalid is the error for a bad argument that no other rank knows of.
func invalid(op, format string, args ...any) *engine.OpError {
	return &engine.OpError{Op: op, Err: fmt.Errorf("%w: %s", engine.ErrInvalid, fmt.Sprintf(format, args...))}
}
