package trainer

import (
	"context"
	"reflect"
	"slices"

	"github.com/lbcomm/lbcomm/async"
	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/matrix"
)

// A bucket is the gradients that travel in one allreduce.
type bucket[T float] struct {
	slots   []*slot[T]
	len     int  // in elements
	inPlace bool // the one gradient travels in its own memory
	buffer  buffer[T]
	missing int // slots that are not yet ready in this step
}

// A slot is a gradient's place in its bucket.
type slot[T float] struct {
	grad   *matrix.Dense[T]
	index  int // as registered
	bucket *bucket[T]
	offset int
	ready  bool

	// twin has grad's shape, and lies where the buffer does. It is nil if the
	// buffer works on grad itself.
	twin *matrix.Dense[T]
}

// A buffer is a bucket's memory.
type buffer[T float] interface {
	// Pack sets the slot to weight times its gradient, which a weight of 0 does not read.
	Pack(ctx context.Context, s *slot[T], weight T) error
	// Start begins to average the buffer over the ranks.
	Start(ctx context.Context) *async.Request
	Unpack(ctx context.Context, s *slot[T]) error
	Free() error
}

// leastInPlaceBytes is the size from which a gradient travels in place, if it may.
const leastInPlaceBytes = 64 << 10

// fuse fills buckets from the last gradient to the first, the order in which a
// backward pass finishes them.
func fuse[T float](grads []*matrix.Dense[T], cfg SyncConfig) (buckets []*bucket[T]) {
	elementBytes := int(reflect.TypeFor[T]().Size())
	if cfg.BFloat16 {
		elementBytes = 2
	}
	fused := new(bucket[T]) // which joins the list when it is full, and so holds up none before it
	for index, grad := range slices.Backward(grads) {
		rows, cols := grad.Dims()
		b := fused
		switch {
		case cfg.InPlace && !cfg.BFloat16 && rows*cols*elementBytes >= min(leastInPlaceBytes, cfg.BucketBytes):
			b = &bucket[T]{inPlace: true}
			buckets = append(buckets, b)
		case fused.len > 0 && (fused.len+rows*cols)*elementBytes > cfg.BucketBytes:
			b = new(bucket[T])
			buckets, fused = append(buckets, fused), b
		}
		b.slots = append(b.slots, &slot[T]{grad: grad, index: index, bucket: b, offset: b.len})
		b.len += rows * cols
	}
	if len(fused.slots) > 0 {
		buckets = append(buckets, fused)
	}
	return buckets
}

func (b *bucket[T]) allocate(c *engine.Comm, cfg SyncConfig) (err error) {
	switch stream := b.slots[0].grad.Stream(); {
	case b.inPlace:
		b.buffer = inPlaceBuffer[T]{c, b.slots[0].grad}
	case cfg.BFloat16:
		b.buffer, err = newHostBuffer(c, b, narrow[T], widen[T])
	case stream == nil:
		b.buffer, err = newHostBuffer(c, b, scale[T], func(dst, src []T) { copy(dst, src) })
	default:
		b.buffer, err = newDeviceBuffer(c, b, stream)
	}
	return err
}

func (b *bucket[T]) reset() {
	b.missing = len(b.slots)
	for _, s := range b.slots {
		s.ready = false
	}
}

func (b *bucket[T]) unpack(ctx context.Context) error {
	for _, s := range b.slots {
		if err := b.buffer.Unpack(ctx, s); err != nil {
			return err
		}
	}
	return nil
}
