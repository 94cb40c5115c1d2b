package kfac

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/lbcomm/lbcomm/matrix"
)

// memory makes the matrices of a Preconditioner where its layers are, and frees them together.
type memory struct {
	stream matrix.Stream // nil on the host
	owned  []freer       // in order, so that the stream reuses their memory alike in every run
}

type freer interface{ Free() error }

func newMemory(s matrix.Stream) *memory { return &memory{stream: s} }

func (mem *memory) own(m freer) { mem.owned = append(mem.owned, m) }

// newMatrix returns zeros.
func newMatrix[F float](mem *memory, s shape) (*matrix.Dense[F], error) {
	m, err := matrix.NewDenseOn[F](mem.stream, s.rows, s.cols)
	if err == nil {
		mem.own(m)
	}
	return m, err
}

func (mem *memory) free(m freer) error {
	mem.owned = slices.DeleteFunc(mem.owned, func(other freer) bool { return other == m })
	return m.Free()
}

// freeAll leaves host matrices usable.
func (mem *memory) freeAll() (err error) {
	for _, m := range mem.owned {
		err = errors.Join(err, m.Free())
	}
	mem.owned = nil
	return err
}

// wait ends once the work on the stream has. A collective that is queued there needs
// its context until then.
func (mem *memory) wait(ctx context.Context) error {
	if mem.stream == nil {
		return nil
	}
	return mem.stream.Sync(ctx)
}

// A buffer is room for one matrix at a time. It grows when it must, and the zero value is empty.
type buffer[F float] struct{ row *matrix.Dense[F] }

// get returns a matrix whose content is what b has held, if that had room, and otherwise undefined.
func (b *buffer[F]) get(mem *memory, s shape) (m *matrix.Dense[F], err error) {
	if b.row == nil || lenOf(b.row) < s.len() {
		if err := b.free(mem); err != nil {
			return nil, err
		}
		if b.row, err = newMatrix[F](mem, shape{1, s.len()}); err != nil {
			return nil, err
		}
	}
	return part(b.row, 0, s), nil
}

// extend is get that keeps the first rows of the last matrix, which was as wide.
func (b *buffer[F]) extend(mem *memory, rows int, s shape) (*matrix.Dense[F], error) {
	if rows == 0 || lenOf(b.row) >= s.len() {
		return b.get(mem, s)
	}
	grown, err := newMatrix[F](mem, shape{1, max(s.len(), lenOf(b.row)*5/4)})
	if err != nil {
		return nil, err
	}
	kept := shape{rows, s.cols}
	err = errors.Join(matrix.Convert(part(grown, 0, kept), part(b.row, 0, kept)), b.free(mem))
	b.row = grown
	return part(grown, 0, s), err
}

func (b *buffer[F]) free(mem *memory) error {
	old := b.row
	b.row = nil
	if old == nil {
		return nil
	}
	return mem.free(old)
}

// A factorBuffer is a buffer for a Factor.
type factorBuffer[F float] struct{ buffer[F] }

func (b *factorBuffer[F]) get(mem *memory, order int) (Factor[F], error) {
	both, err := b.buffer.get(mem, shape{order + 1, order})
	if err != nil {
		return Factor[F]{}, err
	}
	return Factor[F]{Matrix: rowsOf(both, 0, order), Values: rowsOf(both, order, order+1)}, nil
}

// A stateBuffer is a buffer for the factors of a State.
type stateBuffer[F float] [2]factorBuffer[F]

func (b *stateBuffer[F]) get(mem *memory, orders [2]int) (*State[F], error) {
	input, errInput := b[inputFactor].get(mem, orders[inputFactor])
	errs, errErrors := b[errorFactor].get(mem, orders[errorFactor])
	return &State[F]{Input: input, Error: errs}, cmp.Or(errInput, errErrors)
}

func (b *stateBuffer[F]) free(mem *memory) error {
	return errors.Join(b[inputFactor].free(mem), b[errorFactor].free(mem))
}

// copyTo returns a copy of m in b, in b's precision and without padding.
func copyTo[D, S float](b *buffer[D], mem *memory, m *matrix.Dense[S]) (*matrix.Dense[D], error) {
	dst, err := b.get(mem, shapeOf(m))
	if err != nil {
		return nil, err
	}
	return dst, matrix.Convert(dst, m)
}

// download returns a copy of m's elements on the host, row by row.
func download[F float](ctx context.Context, m *matrix.Dense[F]) ([]F, error) {
	s := shapeOf(m)
	elements := make([]F, s.len())
	return elements, matrix.Copy(ctx, matrix.NewDense(s.rows, s.cols, elements), m)
}
