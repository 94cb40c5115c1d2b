package dist

import (
	"context"

	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/device"
	"github.com/lbcomm/lbcomm/internal/elem"
)

// Reduce is the operation ReduceRowsOp or ReduceColsOp. dst has an element for each local row
// or column of a, and lies in s with a's local part. a's type allows op.
func Reduce(ctx context.Context, name string, s device.Space, dst device.View, a Matrix, op elem.Op) error {
	sig := newSignature(name, s, a)
	sig.reduction = op
	if name == ReduceRowsOp {
		dst, a = dst.Transposed(), a.transposed()
	}
	return a.Grid.run(ctx, s, &sig, func(ctx context.Context, s device.Space, x exchanger) (traffic, error) {
		err := x.reduceCols(ctx, s, dst, a, device.Reduction{Type: a.Local.Type, Op: op, Len: a.Rows})
		return x.traffic, err
	})
}

func (x *exchanger) reduceCols(ctx context.Context, s device.Space, dst device.View, a Matrix, r device.Reduction) (err error) {
	if a.Cols == 0 {
		return nil
	}
	partial, width := r.Partial()
	memory, err := device.Alloc(s, a.Local.Cols*width*partial.Type.Size())
	if err != nil {
		return err
	}
	defer device.Free(s, memory, &err)
	local := device.Packed(memory, partial.Type, 1, a.Local.Cols*width)
	if !local.Empty() {
		if err := s.Reduce(r, memory, a.Local); err != nil {
			return err
		}
	}

	switch partials := a.partials(local, width); {
	case a.distribution().largest().rows == all:
	case partials.distribution().isReplicated():
		err = x.allReduce(ctx, s, partial.Op, local, local)
	default:
		err = x.assign(ctx, s, newOperand(partials), newOperand(partials), partial.Op)
	}

	switch {
	case err != nil || local.Empty():
		return err
	case r.Op == elem.Avg:
		return s.Average(r, dst, memory)
	}
	return s.Copy(dst, local)
}

// partials returns the matrix whose local part is a row, with width elements for each of m's
// local columns, and whose copies are on the ranks among which m deals its rows. Each copy
// of m has a row of its own in it, and so is reduced apart from the others.
func (m Matrix) partials(local device.View, width int) Matrix {
	byCopy := [...]Axis{down: MR, across: MC, down | across: Star}[m.Layout.dims()]
	return Matrix{m.Grid, Layout{byCopy, m.Layout.Cols.Block(width)}, m.distribution().copies(), m.Cols * width, local}
}

// Norm returns the Euclidean norm of some matrices on one grid, whose local parts are in s.
func Norm(ctx context.Context, s device.Space, ms []Matrix) (float64, error) {
	g, sig := ms[0].Grid, newSignature(NormOp, s, ms[0])
	sig.listed = len(ms)
	views := make([]device.View, 0, len(ms))
	for _, m := range ms {
		for _, fact := range []uint64{uint64(m.Rows), uint64(m.Cols), uint64(m.Layout.Rows), uint64(m.Layout.Cols)} {
			sig.listHash = call.Mix(sig.listHash, fact)
		}
		if v := m.portion(); !v.Empty() {
			views = append(views, v)
		}
	}
	var squares device.Squares
	err := g.run(ctx, s, &sig, func(ctx context.Context, s device.Space, x exchanger) (_ traffic, err error) {
		if squares, err = device.SumSquares(ctx, s, sig.typ, views, x.Round); err == nil {
			parts := device.Packed(device.HostMemory(elem.Bytes(squares[:])), elem.Float64, 1, len(squares))
			err = x.allReduce(ctx, device.Host, elem.Sum, parts, parts)
		}
		return x.traffic, err
	})
	if err != nil {
		return 0, err
	}
	return squares.Norm(), nil
}

// portion returns the rows of m's local part that fall to this rank, when its copies share them out.
func (m Matrix) portion() device.View {
	if m.Local.Empty() {
		return device.View{}
	}
	copies := m.Grid.RedundantComm(m.Layout)
	bound := func(rank int) int { return m.Local.Rows * rank / copies.Size() }
	first, end := bound(copies.Rank()), bound(copies.Rank()+1)
	return m.Local.Select(device.Range{First: first, Step: 1, Count: end - first}, device.Range{Step: 1, Count: m.Local.Cols})
}
