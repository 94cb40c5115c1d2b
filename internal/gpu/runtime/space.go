package runtime

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/comm"
	"github.com/lbcomm/lbcomm/internal/device"
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/gpu"
	"github.com/lbcomm/lbcomm/internal/gpu/driver"
)

// Space returns s as package matrix sees it, unless s takes no work.
func (s *Stream) Space() (device.Space, error) {
	_, err := s.usable()
	return space{s}, err
}

// space is a Stream as package matrix sees it.
type space struct{ stream *Stream }

func extentOf(m device.Memory, t elem.Type) Extent {
	return Extent{Ptr: driver.Ptr(m.Addr), Len: m.Len / t.Size(), Type: t}
}

func bytesOf(m device.Memory) device.View { return device.Packed(m, elem.Uint8, 1, m.Len) }

// Alloc refuses a capturing stream. The graph would go on using a temporary after its Free.
func (sp space) Alloc(n int) (m device.Memory, err error) {
	s, d := sp.stream, sp.stream.device
	if err := s.lockUncaptured(); err != nil {
		return m, err
	}
	s.mu.Unlock()
	err = d.use(func() error {
		a, err := d.allocate(func() (*gpu.Allocation, error) { return s.spare.Get(d.gpu, n) })
		if err == nil {
			m = device.Memory{Addr: uintptr(a.Base), Len: n}
		}
		return err
	})
	return m, err
}

// Free keeps the memory for this stream alone, whose order makes its reuse safe
// at once. If it is evicted, the work that holds it delays its end.
func (sp space) Free(m device.Memory) (err error) {
	s, d := sp.stream, sp.stream.device
	_ = d.use(func() error { // a closed Device has freed it
		a := d.disown(driver.Ptr(m.Addr))
		if a == nil {
			err = invalid("%v", gpu.ErrFreed)
		} else if err = s.spare.Put(a); err == nil {
			if _, closed := s.usable(); closed != nil {
				err = s.spare.Drain()
			}
		}
		return nil
	})
	return err
}

// hold keeps the memory of views allocated until the holder's release.
func (sp space) hold(views ...device.View) *holder {
	h := sp.stream.newHolder()
	for _, v := range views {
		if !v.Empty() {
			h.hold("matrix", extentOf(v.Memory, v.Type))
		}
	}
	return h
}

// submit holds the memory of views, and submits work on them.
func (sp space) submit(enqueue func(*gpu.Context, driver.Stream) error, views ...device.View) error {
	h := sp.hold(views...)
	if h.err != nil {
		return h.release(h.err)
	}
	return sp.stream.submit(h, func() error { return enqueue(h.gpu, sp.stream.handle) })
}

func (sp space) Zero(m device.Memory) error {
	return sp.submit(func(c *gpu.Context, s driver.Stream) error { return c.Zero(driver.Ptr(m.Addr), m.Len, s) }, bytesOf(m))
}

func (sp space) Copy(dst, src device.View) error {
	return sp.submit(func(c *gpu.Context, s driver.Stream) error { return c.CopyView(dst, src, s) }, dst, src)
}

func (sp space) CopyNest(n device.Nest) error {
	dst, src := n.Spans()
	return sp.submit(func(c *gpu.Context, s driver.Stream) error { return c.CopyNest(&n, s) }, dst, src)
}

func (sp space) Apply(f device.Formula, dst, a, b device.View) error {
	return sp.submit(func(c *gpu.Context, s driver.Stream) error { return c.Apply(f, dst, a, b, s) }, dst, a, b)
}

func (sp space) Upload(dst device.Memory, src []byte) error {
	return sp.stream.Upload(extentOf(dst, elem.Uint8), src)
}

func (sp space) Download(ctx context.Context, dst []byte, src device.Memory) error {
	return sp.stream.Download(ctx, dst, extentOf(src, elem.Uint8))
}

func (sp space) Run(ctx context.Context, c *comm.Comm, what device.Call, status *call.Status) error {
	dst, src := extentOf(what.Dst, what.Spec.Type), extentOf(what.Src, what.Spec.Type)
	switch what.Spec.Verb {
	case call.Send:
		return sp.stream.Message(ctx, c, what.Spec, src, nil)
	case call.Recv:
		return sp.stream.Message(ctx, c, what.Spec, dst, status)
	default:
		return sp.stream.Collective(ctx, c, what.Spec, dst, src)
	}
}

// streamOf returns the stream of a Space, or nil if it is of another kind.
func streamOf(s device.Space) *Stream {
	switch s := s.(type) {
	case space:
		return s.stream
	case fork:
		return s.stream
	}
	return nil
}

func (sp space) SharesMemory(other device.Space) bool {
	s := streamOf(other)
	return s != nil && s.device.gpu == sp.stream.device.gpu
}

func (sp space) Wait(other device.Space) error { return sp.stream.Wait(streamOf(other)) }

func (sp space) Skipped() (count int, cause error) {
	s := sp.stream
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.skips, earlier(s.skipping)
}

func (sp space) Dismiss(failure error) (pending bool) {
	s := sp.stream
	if s.lock() != nil {
		return false
	}
	dismissal := s.push(&step{work: func() error {
		pending = errors.Is(s.pendingFailure(), failure)
		if pending {
			_, _ = s.clearFailure()
		}
		return nil
	}})
	s.runHere(nil)
	s.mu.Unlock()
	<-dismissal.done
	return pending
}

func (sp space) Open() context.Context { return sp.stream.open }

func (sp space) Fork() (_ device.Fork, err error) {
	d := sp.stream.device
	var s *Stream
	d.locked(func() {
		if n := len(d.forks); n > 0 {
			s, d.forks = d.forks[n-1], d.forks[:n-1]
		}
	})
	if s == nil {
		if s, err = d.NewStream(); err != nil {
			return nil, err
		}
	}
	f := fork{space{s}}
	if err := s.Wait(sp.stream); err != nil {
		return nil, cmp.Or(err, f.Join(context.Background()))
	}
	return f, nil
}

// fork is a stream that the Device keeps for matrices' non-blocking calls.
type fork struct{ space }

// Upload does not wait, so it needs a copy of src.
func (f fork) Upload(dst device.Memory, src []byte) error {
	s, h := f.stream, f.stream.newHolder()
	b, kept := h.hold("matrix", extentOf(dst, elem.Uint8)), slices.Clone(src)
	if h.err == nil {
		h.err = s.lock()
	}
	if h.err != nil {
		return h.release(h.err)
	}
	return s.pushAndUnlock(&step{work: func() error { return h.release(h.gpu.UploadAndWait(b.Ptr, kept, s.handle)) }})
}

// Join ignores its context. The fork's calls have the same one, and end when it does.
func (f fork) Join(context.Context) error {
	s, d := f.stream, f.stream.device
	err := s.whenIdle(context.Background(), func() error {
		_, failure := s.clearFailure() // unchanged, so that Dismiss knows it
		return failure
	})
	if errors.Is(err, errStreamClosed) {
		s.closing.Wait() // the Device's Close is waiting for the work
	}
	d.locked(func() { d.forks = append(d.forks, s) })
	return err
}
