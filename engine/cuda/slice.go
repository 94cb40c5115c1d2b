package cuda

import (
	"cmp"
	"context"
	"fmt"
	"math"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/gpu"
	"github.com/lbcomm/lbcomm/internal/gpu/cudriver"
)

// Slice is a run of elements in device memory. The zero Slice is empty, and
// stands where engine takes nil.
type Slice[T engine.Number] struct {
	device *Device
	owner  *gpu.Allocation // nil for wrapped memory
	ptr    cudriver.Ptr
	n      int
}

// Alloc returns n zeroed elements. They last until Free or the Device's Close.
func Alloc[T engine.Number](d *Device, n int) (Slice[T], error) {
	size := elem.TypeOf[T]().Size()
	var s Slice[T]
	err := d.use(func() error {
		if n < 0 || n > math.MaxInt/size {
			return invalid("cannot allocate %d elements; pass 0 to %d", n, math.MaxInt/size)
		}
		if n == 0 {
			return nil
		}
		a, err := d.allocate(func() (*gpu.Allocation, error) { return d.card.Allocate(n * size) })
		if err != nil {
			return err
		}
		if err := a.Clear(); err != nil {
			return cmp.Or(err, d.free(a))
		}
		s = Slice[T]{d, a, a.Base, n}
		return nil
	})
	return s, failed("Alloc", err)
}

// Wrap returns a Slice for n elements of another library's memory on d, which
// must outlast the work on them. Each use checks that they are still allocated.
func Wrap[T engine.Number](d *Device, ptr uintptr, n int) Slice[T] {
	return Slice[T]{device: d, ptr: cudriver.Ptr(ptr), n: n}
}

// Len returns the number of elements.
func (s Slice[T]) Len() int { return s.n }

// Ptr returns the device address of the first element.
func (s Slice[T]) Ptr() uintptr { return uintptr(s.ptr) }

// Slice returns the elements from i up to j. It panics if they are out of range.
func (s Slice[T]) Slice(i, j int) Slice[T] {
	if i < 0 || j < i || j > s.n {
		panic(fmt.Sprintf("cuda: slice bounds [%d:%d] out of range with length %d", i, j, s.n))
	}
	return Slice[T]{s.device, s.owner, s.ptr + cudriver.Ptr(i*elem.TypeOf[T]().Size()), j - i}
}

// Free frees all that Alloc returned, through a Slice that starts where that one
// did. Work that is already on a stream still completes; later use is an error.
func (s Slice[T]) Free() error {
	switch {
	case s.owner == nil && s.ptr == 0:
		return nil
	case s.owner == nil:
		return failed("Free", invalid("wrapped memory is freed by the library that allocated it"))
	case s.ptr != s.owner.Base:
		return failed("Free", invalid("the Slice starts %d bytes into its allocation; free the one that Alloc returned", s.ptr-s.owner.Base))
	}
	return failed("Free", s.device.use(func() error { return s.device.free(s.owner) }))
}

// extent is a Slice without its type.
type extent struct {
	owner *gpu.Allocation
	ptr   cudriver.Ptr
	n     int
	typ   elem.Type
}

func (s Slice[T]) extent() extent { return extent{s.owner, s.ptr, s.n, elem.TypeOf[T]()} }

// holder keeps the buffers of one piece of work alive. After the first error it
// holds no more.
type holder struct {
	card    *gpu.Card
	buffers []gpu.Buffer
	then    func() // lets go of something else, if set
	err     error
}

func (s *Stream) newHolder() *holder {
	card, err := s.card()
	return &holder{card: card, err: err}
}

func (h *holder) hold(name string, e extent) (b gpu.Buffer) {
	var err error
	switch size := e.typ.Size(); {
	case h.err != nil || e.n == 0:
		return b
	case e.n < 0 || e.n > math.MaxInt/size:
		err = fmt.Errorf("it was wrapped with a length of %d", e.n)
	case e.ptr%cudriver.Ptr(gpu.Component(e.typ).Size()) != 0:
		err = fmt.Errorf("address %#x is not aligned for %v", e.ptr, e.typ)
	case e.owner != nil:
		b, err = e.owner.Hold(h.card, e.ptr, e.n*size)
	default:
		b, err = h.card.Hold(e.ptr, e.n*size)
	}
	if err != nil {
		h.err = invalid("%s: %v", name, err)
	}
	h.buffers = append(h.buffers, b)
	return b
}

// release lets go of the buffers, and returns the outcome of their work.
func (h *holder) release(outcome error) error {
	for _, b := range h.buffers {
		outcome = cmp.Or(outcome, b.Release())
	}
	if h.then != nil {
		h.then()
	}
	return outcome
}

func sameLength(dst, src int) error {
	if dst != src {
		return invalid("dst has %d elements and src %d; they must be equally long", dst, src)
	}
	return nil
}

// Upload copies src, which is as long as dst, to the device. It waits for s, and
// for the copy.
func Upload[T engine.Number](dst Slice[T], src []T, s *Stream) error {
	if err := sameLength(dst.n, len(src)); err != nil {
		return failed("Upload", err)
	}
	return failed("Upload", s.upload(dst.extent(), elem.Bytes(src)))
}

func (s *Stream) upload(dst extent, src []byte) error {
	h := s.newHolder()
	b := h.hold("dst", dst)
	if h.err != nil || b.Len == 0 {
		return h.err
	}
	return h.release(s.whenIdle(context.Background(), func() error {
		return h.card.Finish(s.handle, h.card.Upload(b.Ptr, src, s.handle))
	}))
}

// Download copies src, which is as long as dst, to the host. It waits for s, and
// for the copy. If a call on s has failed, it returns what Sync would.
func Download[T engine.Number](dst []T, src Slice[T], s *Stream) error {
	if err := sameLength(len(dst), src.n); err != nil {
		return failed("Download", err)
	}
	return failed("Download", s.download(context.Background(), elem.Bytes(dst), src.extent()))
}

func (s *Stream) download(ctx context.Context, dst []byte, src extent) error {
	h := s.newHolder()
	b := h.hold("src", src)
	if h.err != nil {
		return h.err
	}
	return h.release(s.whenIdle(ctx, func() error {
		if err := s.pendingFailure(); err != nil || b.Len == 0 {
			return err
		}
		return h.card.Finish(s.handle, h.card.Download(dst, b.Ptr, s.handle))
	}))
}

// Copy puts a copy within the device on s. The Slices are equally long, and the
// same or apart.
func Copy[T engine.Number](dst, src Slice[T], s *Stream) error {
	h := s.newHolder()
	to, from := h.hold("dst", dst.extent()), h.hold("src", src.extent())
	err := cmp.Or(h.err, sameLength(dst.n, src.n))
	if err == nil && to.Ptr != from.Ptr && to.Overlaps(from) {
		err = invalid("dst and src overlap")
	}
	if err != nil || to.Ptr == from.Ptr {
		return failed("Copy", h.release(err))
	}
	return failed("Copy", s.submit(h, func() error { return h.card.Copy(to.Ptr, from.Ptr, to.Len, s.handle) }))
}
