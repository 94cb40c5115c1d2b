package device

import (
	"cmp"
	"context"
	"math/bits"
	"sync"

	"github.com/lbcomm/lbcomm/async"

	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/comm"
	"github.com/lbcomm/lbcomm/internal/elem"
)

// Host is Go's heap. Its work is done when a method returns.
var Host Space = host{}

type host struct{}

// freed holds *[]byte, indexed by the bit length of their capacity.
var freed [bits.UintSize]sync.Pool

// headers holds *[]byte that are not in use, so that Free allocates nothing.
var headers = sync.Pool{New: func() any { return new([]byte) }}

func (host) Alloc(n int) (Memory, error) {
	if b, _ := freed[bits.Len(uint(n))].Get().(*[]byte); b != nil && cap(*b) >= n {
		m := HostMemory((*b)[:n])
		*b = nil
		headers.Put(b)
		return m, nil
	}
	words := make([]uint64, (n+7)/8) // for their alignment
	return HostMemory(elem.Bytes(words)[:n]), nil
}

func (host) Free(m Memory) error {
	b := headers.Get().(*[]byte)
	*b = m.Bytes
	freed[bits.Len(uint(m.Len))].Put(b)
	return nil
}

func (host) Zero(m Memory) error {
	clear(m.Bytes)
	return nil
}

func (host) Upload(dst Memory, src []byte) error {
	copy(dst.Bytes, src)
	return nil
}

func (host) Download(_ context.Context, dst []byte, src Memory) error {
	copy(dst, src.Bytes)
	return nil
}

func (host) Run(ctx context.Context, c *comm.Comm, what Call, status *call.Status) error {
	got, err := c.Run(ctx, what.Spec)
	if status != nil {
		*status = got
	}
	return err
}

func (h host) Fork() (Fork, error) { return h, nil }

// Overlap leaves the computing to another goroutine, so that where there is only one
// thread, the communication that peers wait for goes first.
func (h host) Overlap(compute, communicate func(Space) error) error {
	computing := async.Go(func() error { return compute(h) })
	return cmp.Or(communicate(h), computing.Wait())
}

func (host) SharesMemory(other Space) bool { return other == Host }

func (host) Wait(Space) error { return nil }

func (host) Skipped() (int, error) { return 0, nil }

func (host) Dismiss(error) bool { return false }

func (host) Open() context.Context { return context.Background() }

func (host) Join(context.Context) error { return nil }
