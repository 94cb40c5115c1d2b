package device

import (
	"context"
	"math/bits"
	"sync"

	"gonum.org/v1/gonum/blas"
	"gonum.org/v1/gonum/blas/blas32"
	"gonum.org/v1/gonum/blas/blas64"

	"github.com/lbcomm/lbcomm/internal/call"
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

func (host) Copy(dst, src View) error {
	switch dst.Type.Size() {
	case 1:
		copyElements[[1]byte](dst, src)
	case 2:
		copyElements[[2]byte](dst, src)
	case 4:
		copyElements[[4]byte](dst, src)
	case 8:
		copyElements[[8]byte](dst, src)
	default:
		copyElements[[16]byte](dst, src)
	}
	return nil
}

func copyElements[E any](dst, src View) {
	to, from := elem.Slice[E](dst.Bytes), elem.Slice[E](src.Bytes)
	cols, toStep, fromStep := dst.Cols, dst.ColStep, src.ColStep
	for i := range dst.Rows {
		toRow, fromRow := to[i*dst.RowStep:], from[i*src.RowStep:]
		if toStep == 1 && fromStep == 1 {
			copy(toRow[:cols], fromRow)
			continue
		}
		for j := range cols {
			toRow[j*toStep] = fromRow[j*fromStep]
		}
	}
}

func (h host) Add(dst, src View, beta float64) error {
	switch {
	case beta == 0:
		return h.Copy(dst, src)
	case dst.Type == elem.Float32:
		addElements(dst, src, float32(beta))
	default:
		addElements(dst, src, beta)
	}
	return nil
}

func addElements[F float32 | float64](dst, src View, beta F) {
	to, from := elem.Slice[F](dst.Bytes), elem.Slice[F](src.Bytes)
	cols, toStep, fromStep := dst.Cols, dst.ColStep, src.ColStep
	for i := range dst.Rows {
		toRow, fromRow := to[i*dst.RowStep:], from[i*src.RowStep:]
		for j := range cols {
			toRow[j*toStep] = fromRow[j*fromStep] + beta*toRow[j*toStep]
		}
	}
}

func (host) Gemm(tA, tB blas.Transpose, alpha float64, a, b View, beta float64, c View) error {
	k := a.Cols
	if tA == blas.Trans {
		k = a.Rows
	}
	if k == 0 {
		// gonum checks the length of an empty operand, and passes it only like this.
		tA, tB = blas.Trans, blas.NoTrans
		a.RowStep, b.RowStep = c.Rows, c.Cols
	}
	if c.Type == elem.Float32 {
		as := elem.Slice[float32]
		blas32.Implementation().Sgemm(tA, tB, c.Rows, c.Cols, k,
			float32(alpha), as(a.Bytes), a.RowStep, as(b.Bytes), b.RowStep, float32(beta), as(c.Bytes), c.RowStep)
	} else {
		as := elem.Slice[float64]
		blas64.Implementation().Dgemm(tA, tB, c.Rows, c.Cols, k,
			alpha, as(a.Bytes), a.RowStep, as(b.Bytes), b.RowStep, beta, as(c.Bytes), c.RowStep)
	}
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

func (host) Run(ctx context.Context, port call.Port, c Call, status *call.Status) error {
	got, err := port.Run(ctx, c.Spec)
	if status != nil {
		*status = got
	}
	return err
}

func (h host) Fork() (Fork, error) { return h, nil }

func (host) Join(context.Context) error { return nil }
