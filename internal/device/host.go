package device

import (
	"context"
	"math/bits"
	"sync"

	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/comm"
	"github.com/lbcomm/lbcomm/internal/elem"
)

// Host is Go's heap. Its work is done when a method returns.
var Host Space = host{}

type host struct{}

// freed holds *[]byte, indexed by the bit length of their capacity.
var freed [bits.UintSize]sync.Pool

func (host) Alloc(n int) (Memory, error) {
	if b, _ := freed[bits.Len(uint(n))].Get().(*[]byte); b != nil && cap(*b) >= n {
		return HostMemory((*b)[:n]), nil
	}
	words := make([]uint64, (n+7)/8) // for their alignment
	return HostMemory(elem.Bytes(words)[:n]), nil
}

func (host) Free(m Memory) error {
	b := m.Bytes
	freed[bits.Len(uint(m.Len))].Put(&b)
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

func (host) Run(ctx context.Context, port *comm.Comm, c Call, status *call.Status) error {
	got, err := port.Run(ctx, c.Spec)
	if status != nil {
		*status = got
	}
	return err
}

func (h host) Fork() (Fork, error) { return h, nil }

func (host) Join(context.Context) error { return nil }
