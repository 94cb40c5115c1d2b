package trainer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/comm"
	"github.com/lbcomm/lbcomm/internal/device"
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/matrix"
)

const opSync = "gradient sync"

type float interface{ float32 | float64 }

// SyncConfig tunes a [Synchronizer]. All ranks pass the same.
type SyncConfig struct {
	// BucketBytes is how many bytes of gradients travel in one allreduce; 0 means 1 MiB on
	// the host, and 25 MiB on a device. A larger gradient travels alone. Smaller buckets
	// start sooner.
	BucketBytes int
	// BFloat16 sends gradients in 16 bits, of which 8 are precision. They are still
	// summed in float32.
	BFloat16 bool
	// InPlace lets gradients travel in their own memory, which saves two copies a step
	// and the buckets' memory. From Ready to Wait a gradient is then the Synchronizer's,
	// and the program must neither read nor write it. Gradients below 64 KiB, or 1 MiB on
	// a device, are still fused, since a copy costs them less than a call of their own.
	// BFloat16 must convert, and so overrides it.
	InPlace bool
}

// A Synchronizer averages gradients over the ranks of a communicator while they
// are still being computed. A step is one Begin, a Ready for each gradient as the
// backward pass finishes it, and one Wait.
//
// If the gradients are in new memory at each step, make it with [NewSynchronizerLike]
// and call ReadyAt in place of Ready.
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
	reducer reducer
	inPlace bool

	mu        sync.Mutex                        // guards what follows, and the reducer
	buckets   []*bucket[T]                      // in the order in which they start
	gradients map[*matrix.Dense[T]]*gradient[T] // from NewSynchronizer
	fresh     *freshGradients[T]                // from NewSynchronizerLike
	copies    copyList[T]
	calls     []device.Call // scratch for the allreduces that start together
	counts    []int         // of each rank's samples
	closed    bool

	ctx     context.Context // the step's; nil between steps
	weight  T               // of this rank's gradients, where the mean weight is 1
	started int             // buckets
	failure error           // the step's first
}

// NewSynchronizer registers the gradients of a model's parameters, in the order of
// the forward pass. It is a collective on c, whose ranks pass the same shapes; if
// they do not, or an argument is invalid, all get the same error and c stays sound.
// Gradients may be views, and may be empty, but must not overlap.
func NewSynchronizer[T float32 | float64](ctx context.Context, c *engine.Comm, grads []*matrix.Dense[T], cfg SyncConfig) (*Synchronizer[T], error) {
	mine := matrix.Propose("grads", grads)
	if i, j, found := matrix.FindOverlap(grads); found && mine.Invalid == nil {
		mine.Invalid = fmt.Errorf("grads[%d] and grads[%d] share memory; register tied weights' gradient once", i, j)
	}
	s, err := newSynchronizer(ctx, c, grads, cfg, mine)
	if err != nil {
		return nil, err
	}
	s.gradients = map[*matrix.Dense[T]]*gradient[T]{}
	for _, b := range s.buckets {
		for _, g := range b.gradients {
			g.matrix = grads[g.index]
			s.gradients[g.matrix] = g
		}
	}
	return s, nil
}

// newSynchronizer makes the buckets for gradients like the given matrices, which mine
// describes. It keeps none of them.
func newSynchronizer[T float](ctx context.Context, c *engine.Comm, like []*matrix.Dense[T], cfg SyncConfig, mine engine.Proposal) (*Synchronizer[T], error) {
	space, limits := device.Host, hostSizes
	if mine.Invalid == nil {
		space, mine.Invalid = checkSync(like, cfg)
	}
	if space != device.Host {
		limits = deviceSizes
	}
	cfg.BucketBytes = cmp.Or(cfg.BucketBytes, limits.bucketBytes)
	limits.bucketBytes = cfg.BucketBytes
	mine.Args = append(mine.Args, fmt.Sprintf("%+v", cfg))
	if err := c.Agree(ctx, opSync, mine); err != nil {
		return nil, err
	}

	own, err := c.Dup(ctx, engine.WithName("gradients"))
	if err != nil {
		return nil, err
	}
	s := &Synchronizer[T]{
		comm: own, reducer: &hostReducer{comm: (*comm.Comm)(own)}, inPlace: cfg.InPlace && !cfg.BFloat16,
		copies: copyList[T]{space: space, wire: elem.TypeOf[T]()},
		counts: make([]int, c.Size()),
	}
	if space != device.Host {
		s.reducer = newDeviceReducer((*comm.Comm)(own), space)
	}
	if cfg.BFloat16 {
		s.copies.wire = elem.BFloat16
	}
	if err := s.addBuckets(fuse(like, s.copies.wire.Size(), limits, s.inPlace)); err != nil {
		err = own.Fail(opSync, err)
		_ = s.Close() // the first failure says more
		return nil, err
	}
	return s, nil
}

// checkSync returns the Space of the gradients, none of which is nil, unless an argument is invalid.
func checkSync[T float](grads []*matrix.Dense[T], cfg SyncConfig) (device.Space, error) {
	if cfg.BucketBytes < 0 {
		return nil, fmt.Errorf("BucketBytes is %d; it must be positive, or 0 for the default", cfg.BucketBytes)
	}
	for i, g := range grads {
		if g.Stream() != grads[0].Stream() {
			return nil, fmt.Errorf("gradients 0 and %d are in different places; all must be on the host, or on one stream", i)
		}
	}
	if len(grads) == 0 || grads[0].Stream() == nil {
		return device.Host, nil
	}
	return grads[0].Stream().Space()
}

func (s *Synchronizer[T]) addBuckets(buckets []*bucket[T]) error {
	for _, b := range buckets {
		if err := s.allocate(b); err != nil {
			return err
		}
		s.buckets = append(s.buckets, b)
	}
	return nil
}

// allocate gives a bucket its memory, if it needs some and has none.
func (s *Synchronizer[T]) allocate(b *bucket[T]) (err error) {
	if !b.inPlace && b.memory.Len == 0 {
		b.memory, err = s.reducer.alloc(b.len * s.copies.wire.Size())
	}
	return err
}

// Begin starts a step in which this rank's gradients are those of the mean loss
// over the given number of samples. It returns that number's sum over the ranks,
// and so waits for them all to begin. Cancelling ctx fails the step until Wait has
// returned. Its deadline applies to the whole step, which on a device can outlast Wait.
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
		if s.comm.Err() != nil {
			_ = s.reducer.awaitLastStep() // err reports the same failure
		}
		return 0, err
	}
	for rank, n := range s.counts {
		total += n
		if n < 0 || total < 0 {
			refusal := invalid(opSync, "rank %d passed %d samples; none may be negative, and their sum must fit an int", s.comm.WorldRank(rank), n)
			refusal.Ranks = []int{s.comm.WorldRank(rank)}
			return 0, refusal
		}
	}
	// With equal shares the weight is exactly 1, and packing is a plain copy.
	s.ctx, s.weight = ctx, T(float64(samples)*float64(len(s.counts))/float64(max(1, total)))
	s.reducer.begin()
	for _, b := range s.buckets {
		b.reset()
	}
	return total, nil
}

// Ready marks a registered gradient as final for this step, and starts the buckets
// that it completes. It waits neither for other ranks nor for a device. Unless InPlace is
// set, the gradient has been copied, and stays as it is until Wait.
func (s *Synchronizer[T]) Ready(grad *matrix.Dense[T]) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.checkInStep("Ready"); err != nil {
		return err
	}
	g := s.gradients[grad]
	switch {
	case s.fresh != nil:
		return invalid(opSync, "Ready on a Synchronizer from NewSynchronizerLike; call ReadyAt")
	case g == nil:
		return invalid(opSync, "Ready of a matrix that is not registered; pass a pointer that NewSynchronizer was given")
	case g.ready:
		return invalid(opSync, "Ready of gradient %d twice in one step", g.index)
	}
	return s.markReady(g)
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

// markReady marks those of the gradients that are not yet ready, and starts the buckets
// whose turn has come. It returns the step's failure.
func (s *Synchronizer[T]) markReady(grads ...*gradient[T]) error {
	if s.failure != nil {
		return s.failure
	}
	for _, g := range grads {
		if g.ready {
			continue
		}
		g.ready = true
		g.bucket.missing--
		if !s.inPlace { // the program may reuse the gradient, so its copy cannot wait for the bucket
			s.copies.add(s.weight != 1, g)
		}
	}
	if err := s.startBuckets(); err != nil {
		s.failure = s.comm.Fail(opSync, err) // or peers would wait for the bucket
	}
	return s.failure
}

func (s *Synchronizer[T]) startBuckets() error {
	defer func() { s.calls = emptied(s.calls) }()
	for _, b := range s.buckets[s.started:] {
		if b.missing > 0 {
			break
		}
		if s.inPlace {
			s.copies.add(s.weight != 1, b.gradients...)
		}
		allReduce, err := b.allReduce(s.copies.space, s.copies.wire)
		if err != nil {
			return err
		}
		s.calls = append(s.calls, allReduce)
	}
	if err := s.copies.pack(s.weight); err != nil || len(s.calls) == 0 {
		return err
	}
	s.started += len(s.calls)
	return s.reducer.start(s.ctx, s.calls)
}

// Wait ends the step. It takes the gradients that were not marked as they are, and
// replaces every gradient by the mean over all ranks' samples, the same bits on
// each rank; by zeros if there were none. After an error the gradients' content is
// undefined. Either way it keeps no matrix that ReadyAt was given; if ReadyAt was not
// given them all, the step fails.
//
// On a device, Wait is ordered on the gradients' stream like the calls of engine/cuda: it
// returns at once, and later work on the stream sees the results. If the step then fails,
// that work does not run. The stream's Sync, the next Begin or Close reports the failure,
// whichever comes first, and the stream then works again. On a stream that is shared with
// another library, Wait blocks and returns the failure itself.
func (s *Synchronizer[T]) Wait() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.checkInStep("Wait"); err != nil {
		return err
	}
	err := s.failure
	for i := s.started; i < len(s.buckets) && err == nil; i++ {
		err = s.markReady(s.buckets[i].gradients...)
	}
	if err == nil {
		err = s.reducer.finish(s.unpack)
	} else {
		s.reducer.abandon()
	}
	s.endStep()
	return err
}

func (s *Synchronizer[T]) endStep() {
	s.ctx, s.started, s.failure = nil, 0, nil
	s.copies.reset()
	if s.fresh != nil {
		s.fresh.release()
	}
}

// unpack copies the results of a range of buckets to their gradients.
func (s *Synchronizer[T]) unpack(from, to int) error {
	for _, b := range s.buckets[from:to] {
		s.copies.add(false, b.gradients...)
	}
	if err := s.copies.unpack(); err != nil {
		return s.comm.Fail(opSync, err)
	}
	return nil
}

// Close frees the buckets and the communicator. It is local, and may be repeated.
// A step in progress fails. On a device it first gives a step whose Wait has returned
// 30 seconds to end, and returns that step's failure if nothing else has.
func (s *Synchronizer[T]) Close() error {
	// This comes before the lock, which a Begin or Wait holds while it blocks.
	errs := []error{s.comm.Close()}
	s.mu.Lock()
	defer s.mu.Unlock()
	errs = append(errs, s.reducer.awaitLastStep())
	s.reducer.abandon()
	for _, b := range s.buckets {
		errs = append(errs, s.reducer.free(b.memory))
	}
	s.endStep()
	s.closed, s.buckets, s.gradients = true, nil, nil
	return errors.Join(errs...)
}

// invalid is the error for a bad argument that no other rank knows of.
func invalid(op, format string, args ...any) *engine.OpError {
	return &engine.OpError{Op: op, Err: fmt.Errorf("%w: %s", engine.ErrInvalid, fmt.Sprintf(format, args...))}
}
