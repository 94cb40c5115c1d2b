package runtime

import (
	"cmp"
	"context"
	"fmt"
	"math"

	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/gpu"
	"github.com/lbcomm/lbcomm/internal/gpu/driver"
)

// Extent is a run of elements in device memory.
type Extent struct {
	Ptr  driver.Ptr
	Len  int
	Type elem.Type

	device *Device
	owner  *gpu.Allocation // nil for memory that is known only by its address
}

// Alloc returns n zeroed elements.
func (d *Device) Alloc(t elem.Type, n int) (e Extent, err error) {
	err = d.use(func() error {
		if limit := math.MaxInt / t.Size(); n < 0 || n > limit {
			return invalid("cannot allocate %d elements; pass 0 to %d", n, limit)
		}
		if n == 0 {
			return nil
		}
		a, err := d.allocate(func() (*gpu.Allocation, error) { return d.gpu.Allocate(n * t.Size()) })
		if err != nil {
			return err
		}
		if err := a.Clear(); err != nil {
			return cmp.Or(err, d.free(a))
		}
		e = Extent{Ptr: a.Base, Len: n, Type: t, device: d, owner: a}
		return nil
	})
	return e, err
}

// Wrap returns n elements of another library's memory.
func (d *Device) Wrap(p driver.Ptr, t elem.Type, n int) Extent {
	return Extent{Ptr: p, Len: n, Type: t, device: d}
}

// Free frees all that Alloc returned.
func (e Extent) Free() error {
	switch {
	case e.owner == nil && e.Ptr == 0:
		return nil
	case e.owner == nil:
		return invalid("wrapped memory is freed by the library that allocated it")
	case e.Ptr != e.owner.Base:
		return invalid("the Slice starts %d bytes into its allocation; free the one that Alloc returned", e.Ptr-e.owner.Base)
	}
	return e.device.use(func() error { return e.device.free(e.owner) })
}

// holder keeps the buffers of one piece of work alive. After the first error it
// holds no more.
type holder struct {
	gpu     *gpu.Context
	buffers []gpu.Buffer
	then    func() // lets go of something else, if set
	err     error
}

func (s *Stream) newHolder() *holder {
	on, err := s.usable()
	return &holder{gpu: on, err: err}
}

func (h *holder) hold(name string, e Extent) (b gpu.Buffer) {
	var err error
	switch size := e.Type.Size(); {
	case h.err != nil || e.Len == 0:
		return b
	case e.Len < 0 || e.Len > math.MaxInt/size:
		err = fmt.Errorf("it was wrapped with a length of %d", e.Len)
	case e.Ptr%driver.Ptr(gpu.Component(e.Type).Size()) != 0:
		err = fmt.Errorf("address %#x is not aligned for %v", e.Ptr, e.Type)
	case e.owner != nil:
		b, err = e.owner.Hold(h.gpu, e.Ptr, e.Len*size)
	default:
		b, err = h.gpu.Hold(e.Ptr, e.Len*size)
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
		b.Release()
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

// Upload copies src to dst once s is idle, and waits for the copy.
func (s *Stream) Upload(dst Extent, src []byte) error {
	if err := sameLength(dst.Len, len(src)/dst.Type.Size()); err != nil {
		return err
	}
	h := s.newHolder()
	b := h.hold("dst", dst)
	if h.err != nil || b.Len == 0 {
		return h.err
	}
	return h.release(s.whenIdle(context.Background(), func() error {
		return h.gpu.UploadAndWait(b.Ptr, src, s.handle)
	}))
}

// Download copies src to dst once s is idle, and waits for the copy. It returns the
// stream's failure instead, if there is one.
func (s *Stream) Download(ctx context.Context, dst []byte, src Extent) error {
	if err := sameLength(len(dst)/src.Type.Size(), src.Len); err != nil {
		return err
	}
	h := s.newHolder()
	b := h.hold("src", src)
	if h.err != nil {
		return h.err
	}
	return h.release(s.whenIdle(ctx, func() error {
		if err := s.pendingFailure(); err != nil || b.Len == 0 {
			return err
		}
		return h.gpu.DownloadAndWait(dst, b.Ptr, s.handle)
	}))
}

// Copy puts a copy within the device on s. The Extents are equally long, and the
// same or apart.
func (s *Stream) Copy(dst, src Extent) error {
	h := s.newHolder()
	to, from := h.hold("dst", dst), h.hold("src", src)
	err := cmp.Or(h.err, sameLength(dst.Len, src.Len))
	if err == nil && to.Ptr != from.Ptr && to.Overlaps(from) {
		err = invalid("dst and src overlap")
	}
	if err != nil || to.Ptr == from.Ptr {
		return h.release(err)
	}
	return s.submit(h, func() error { return h.gpu.Copy(to.Ptr, from.Ptr, to.Len, s.handle) })
}
