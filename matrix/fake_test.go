package matrix_test

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/lbcomm/lbcomm/async"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/comm"
	"github.com/lbcomm/lbcomm/internal/device"
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/kernel/vector"
)

// fakeDevice is one rank's device, made of host memory that only addresses reach.
// Its work runs later and elsewhere, and new memory is full of NaNs, so that a
// missing wait or a stray access shows.
type fakeDevice struct {
	mu         sync.Mutex
	blocks     map[uintptr][]byte
	next       uintptr
	live, peak int // bytes, in stream order
	capacity   int
	lastSend   *async.Request // ends when the latest send has its place
	work       fakeWork
}

// fakeWork counts the pieces of work that are queued, and the elements that products have to round.
type fakeWork struct{ queued, rounded int }

// takeWork returns the counts since it was last called.
func (d *fakeDevice) takeWork() (w fakeWork) {
	d.mu.Lock()
	defer d.mu.Unlock()
	w, d.work = d.work, w
	return w
}

type fakeStream struct {
	*fakeDevice
	last *async.Request // guarded by mu; carries the first failure
}

var errNoRoom = errors.New("out of device memory")

func newFakeStream() *fakeStream {
	return &fakeStream{fakeDevice: &fakeDevice{blocks: map[uintptr][]byte{}, next: 4096, capacity: 1 << 30}}
}

// enqueue runs work after all earlier work, even if that failed.
func (s *fakeStream) enqueue(work func() error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.work.queued++
	previous := s.last
	s.last = async.Go(func() error { return cmp.Or(previous.Wait(), work()) })
	return nil
}

func (s *fakeStream) tail() *async.Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.last
}

func (s *fakeStream) Sync(context.Context) error     { return s.tail().Wait() }
func (s *fakeStream) Join(ctx context.Context) error { return s.Sync(ctx) }
func (s *fakeStream) Skipped() (int, error)          { return 0, nil }
func (s *fakeStream) Dismiss(error) bool             { return false }
func (s *fakeStream) Open() context.Context          { return context.Background() }
func (s *fakeStream) Handle() uintptr                { return 0 }

func (s *fakeStream) Space() (device.Space, error) { return s, nil }

func (s *fakeStream) SharesMemory(other device.Space) bool {
	o, ok := other.(*fakeStream)
	return ok && o.fakeDevice == s.fakeDevice
}

func (s *fakeStream) Wait(other device.Space) error {
	return s.enqueue(other.(*fakeStream).tail().Wait)
}

func (s *fakeStream) Overlap(compute, communicate func(device.Space) error) error {
	side := &fakeStream{s.fakeDevice, s.tail()}
	return cmp.Or(compute(s), communicate(side), s.Wait(side))
}

func (s *fakeStream) Fork() (device.Fork, error) { return &fakeStream{s.fakeDevice, s.tail()}, nil }

func (d *fakeDevice) Alloc(n int) (device.Memory, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.live+n > d.capacity {
		return device.Memory{}, errNoRoom
	}
	m := device.Memory{Addr: d.next, Len: n}
	d.blocks[m.Addr] = bytes.Repeat([]byte{0xff}, n)
	d.next += uintptr(n)&^255 + 512
	d.live += n
	d.peak = max(d.peak, d.live)
	return m, nil
}

func (s *fakeStream) Free(m device.Memory) error {
	s.mu.Lock()
	s.live -= m.Len
	s.mu.Unlock()
	return s.enqueue(func() error {
		s.mu.Lock()
		defer s.mu.Unlock()
		if len(s.blocks[m.Addr]) != m.Len {
			panic(fmt.Sprintf("free of %+v, which is no allocation", m))
		}
		delete(s.blocks, m.Addr)
		return nil
	})
}

func (d *fakeDevice) bytes(m device.Memory) []byte {
	if m.Len == 0 {
		return nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	for addr, block := range d.blocks {
		if offset := int(m.Addr - addr); offset >= 0 && offset+m.Len <= len(block) {
			return block[offset : offset+m.Len]
		}
	}
	panic(fmt.Sprintf("access to %+v, which is not allocated", m))
}

func (d *fakeDevice) onHost(v device.View) device.View {
	v.Memory = device.HostMemory(d.bytes(v.Memory))
	return v
}

func (s *fakeStream) Zero(m device.Memory) error {
	return s.enqueue(func() error { return device.Host.Zero(device.HostMemory(s.bytes(m))) })
}

func (s *fakeStream) Copy(dst, src device.View) error {
	return s.enqueue(func() error { return device.Host.Copy(s.onHost(dst), s.onHost(src)) })
}

func (s *fakeStream) Apply(f device.Formula, dst, a, b device.View) error {
	return s.enqueue(func() error { return device.Host.Apply(f, s.onHost(dst), s.onHost(a), s.onHost(b)) })
}

func (*fakeStream) ScaleAll([]device.View, float64, []device.View) error {
	return errors.ErrUnsupported // only gradient sync uses it
}

func (s *fakeStream) CopyNest(n device.Nest) error {
	return s.enqueue(func() error {
		dst, src := n.Spans()
		onHost := device.NewNest(s.onHost(dst), 0, s.onHost(src), 0)
		for _, l := range n.Loops() {
			onHost.Wrap(l)
		}
		return device.Host.CopyNest(onHost)
	})
}

func (s *fakeStream) Fold(op elem.Op, terms device.View) error {
	return s.enqueue(func() error { return device.Host.Fold(op, s.onHost(terms)) })
}

func (s *fakeStream) Reduce(r device.Reduction, partials device.Memory, src device.View) error {
	return s.enqueue(func() error { return device.Host.Reduce(r, device.HostMemory(s.bytes(partials)), s.onHost(src)) })
}

func (s *fakeStream) Average(r device.Reduction, dst device.View, sums device.Memory) error {
	return s.enqueue(func() error { return device.Host.Average(r, s.onHost(dst), device.HostMemory(s.bytes(sums))) })
}

func (s *fakeStream) SumSquaresAll(ctx context.Context, sums []float64, views []device.View) error {
	views = slices.Clone(views)
	return errors.Join(s.enqueue(func() error {
		for i, v := range views {
			views[i] = s.onHost(v)
		}
		return device.Host.SumSquaresAll(ctx, sums, views)
	}), s.Sync(ctx))
}

func (s *fakeStream) Dot(ctx context.Context, a, b device.View) (float64, error) {
	if err := s.Sync(ctx); err != nil {
		return 0, err
	}
	return device.Host.Dot(ctx, s.onHost(a), s.onHost(b))
}

func (s *fakeStream) CopySymmetric(dst, src device.View) error {
	return s.enqueue(func() error { return device.Host.CopySymmetric(s.onHost(dst), s.onHost(src)) })
}

func (s *fakeStream) Invert(m device.View) (int, error) {
	if err := s.tail().Wait(); err != nil {
		return 0, err
	}
	return device.Host.Invert(s.onHost(m))
}

func (s *fakeStream) Eigen(m, values device.View) error {
	if err := s.tail().Wait(); err != nil {
		return err
	}
	return device.Host.Eigen(s.onHost(m), s.onHost(values))
}

func (*fakeStream) UpdateAll(vector.Rule, vector.Coefficients[float64], []device.Weights) error {
	return errors.ErrUnsupported // only optimizers use it
}

func (s *fakeStream) Gemm(p device.Product) error {
	s.mu.Lock()
	if !p.RoundedA {
		s.work.rounded += p.A.Rows * p.A.Cols
	}
	if !p.RoundedB {
		s.work.rounded += p.B.Rows * p.B.Cols
	}
	s.mu.Unlock()
	return s.enqueue(func() error {
		p.A, p.B, p.C = s.onHost(p.A), s.onHost(p.B), s.onHost(p.C)
		p.RoundedA = p.RoundedA && p.A.Type == elem.Float32 // the host must widen the other type
		p.RoundedB = p.RoundedB && p.B.Type == elem.Float32
		return device.Host.Gemm(p)
	})
}

func (s *fakeStream) Upload(dst device.Memory, src []byte) error {
	src = slices.Clone(src)
	return s.enqueue(func() error { return device.Host.Upload(device.HostMemory(s.bytes(dst)), src) })
}

func (s *fakeStream) Download(ctx context.Context, dst []byte, src device.Memory) error {
	return errors.Join(s.enqueue(func() error { return device.Host.Upload(device.HostMemory(dst), s.bytes(src)) }), s.Sync(ctx))
}

func (s *fakeStream) Run(ctx context.Context, on *comm.Comm, c device.Call, status *call.Status) error {
	onHost := c.Spec
	onHost.Device, onHost.DstLen, onHost.SrcLen = false, 0, 0
	onHost.Dst, onHost.Src = s.bytes(c.Dst), s.bytes(c.Src)
	ready := s.tail()
	switch c.Spec.Verb {
	case call.Recv:
		dst := onHost.Dst
		onHost.Dst = make([]byte, len(dst))
		request := on.Start(ctx, &onHost, status)
		return s.enqueue(func() error {
			err := request.Wait()
			copy(dst, onHost.Dst)
			return err
		})
	case call.Send:
		var request *async.Request
		s.mu.Lock()
		previous := s.lastSend
		placed := async.Go(func() error {
			err := async.WaitAll(previous, ready)
			request = on.Start(ctx, &onHost, nil)
			return err
		})
		s.lastSend = placed
		s.mu.Unlock()
		return s.enqueue(func() error { return cmp.Or(placed.Wait(), request.Wait()) })
	}
	return s.enqueue(on.StartExclusive(ctx, c.Spec, func(ctx context.Context, nested call.Runner) error {
		err := ready.Wait()
		if err == nil {
			_, err = nested.Run(ctx, onHost)
		}
		return err
	}).Wait)
}
