package trainer

import (
	"cmp"

	"github.com/lbcomm/lbcomm/internal/device"
	"github.com/lbcomm/lbcomm/internal/elem"
)

// A copyList collects copies between gradients and buckets, so that a device makes them
// all in one launch.
type copyList[T float] struct {
	space         device.Space
	wire          elem.Type
	grads, packed []device.View
	err           error // the first of add
}

// add lists the gradients. One that travels in place is its own place in the bucket, and
// is left out unless it needs scaling.
func (l *copyList[T]) add(scaled bool, grads ...*gradient[T]) {
	for _, g := range grads {
		own, err := g.view()
		switch size := l.wire.Size(); {
		case l.err != nil || err != nil:
			l.err = cmp.Or(l.err, err)
		case own.Empty():
		case !g.bucket.inPlace:
			memory := g.bucket.memory.Slice(g.offset*size, g.rows*g.cols*size)
			l.grads, l.packed = append(l.grads, own), append(l.packed, device.Packed(memory, l.wire, g.rows, g.cols))
		case scaled:
			l.grads, l.packed = append(l.grads, own), append(l.packed, own)
		}
	}
}

// pack copies weight times the listed gradients to their buckets, and empties the list.
func (l *copyList[T]) pack(weight T) error { return l.flush(l.packed, float64(weight), l.grads) }

// unpack copies the listed gradients back from their buckets, and empties the list.
func (l *copyList[T]) unpack() error { return l.flush(l.grads, 1, l.packed) }

func (l *copyList[T]) flush(dst []device.View, alpha float64, src []device.View) error {
	err := l.err
	if err == nil && len(dst) > 0 {
		err = l.space.ScaleAll(dst, alpha, src)
	}
	l.reset()
	return err
}

func (l *copyList[T]) reset() { l.grads, l.packed, l.err = emptied(l.grads), emptied(l.packed), nil }

// emptied returns s without elements, for reuse. It no longer keeps their memory alive.
func emptied[E any](s []E) []E {
	clear(s)
	return s[:0]
}
