package matrix

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/device"
	"github.com/lbcomm/lbcomm/internal/dist"
	"github.com/lbcomm/lbcomm/internal/elem"
)

// ReduceRows reduces each of a's local rows over all its columns, wherever those lie. dst has
// one column, a row for each local row, and lies where a does: on the host or on its stream.
//
// The operators keep the number rules of package engine, and Avg divides by the number of
// columns. Ranks that hold the same row get the same bits. Min, Max and Avg of rows without
// elements are [engine.ErrInvalid].
func ReduceRows[T engine.Number](ctx context.Context, dst *Dense[T], a *Dist[T], op engine.Op) error {
	return reduce(ctx, dist.ReduceRowsOp, dst, a, elem.Op(op))
}

// ReduceCols is [ReduceRows] for columns: dst has one row, and a column for each local column.
func ReduceCols[T engine.Number](ctx context.Context, dst *Dense[T], a *Dist[T], op engine.Op) error {
	return reduce(ctx, dist.ReduceColsOp, dst, a, elem.Op(op))
}

func reduce[T engine.Number](ctx context.Context, name string, dst *Dense[T], a *Dist[T], op elem.Op) error {
	ms, space, err := distributed(make([]dist.Matrix, 0, 1), a)
	to, errDst := locate(dst)
	return reduceLocated(ctx, name, space, to, ms, op, cmp.Or(err, errDst))
}

// reduceLocated is the part of reduce that is the same for all types. err is what is wrong so far.
func reduceLocated(ctx context.Context, name string, space device.Space, to located, ms []dist.Matrix, op elem.Op, err error) error {
	switch {
	case err != nil:
	case to.space != space:
		err = errSeveralPlaces
	default:
		err = checkReduction(name, to, ms[0], op)
	}
	if err != nil {
		return dist.Refusal(name, err, ms...).Run(ctx)
	}
	return dist.Reduce(ctx, name, space, to.View, ms[0], op)
}

func checkReduction(name string, dst located, a dist.Matrix, op elem.Op) error {
	rows, cols, results, terms := a.Local.Rows, 1, a.Rows, a.Cols
	if name == dist.ReduceColsOp {
		rows, cols, results, terms = 1, a.Local.Cols, a.Cols, a.Rows
	}
	switch {
	case !dst.Type.Allows(op):
		return fmt.Errorf("the operator is %v, which %v does not allow", op, dst.Type)
	case (dst.Rows != rows || dst.Cols != cols) && (!dst.Empty() || rows*cols > 0):
		return fmt.Errorf("dst is %d×%d; for this rank's part of a %v matrix it must be %d×%d", dst.Rows, dst.Cols, a.String(), rows, cols)
	case results > 0 && terms == 0 && (op == elem.Min || op == elem.Max || op == elem.Avg):
		return fmt.Errorf("the matrix is %d×%d, and %v of no elements is undefined", a.Rows, a.Cols, op)
	}
	return nil
}

// Norm returns the Euclidean norm of all elements of the matrices, which lie on one grid. An
// element counts once, however many ranks hold it, and its copies must be equal. Norm sums in
// float64, and neither overflows nor underflows on the way.
//
// All members get the same bits, and wait for them even if the matrices are on a device. The
// norm is 0 on a viewer. That of no matrices is 0 too, and involves no other rank.
func Norm[F float32 | float64](ctx context.Context, ms ...*Dist[F]) (float64, error) {
	if len(ms) == 0 {
		return 0, nil
	}
	all, space, err := distributed(make([]dist.Matrix, 0, len(ms)), ms...)
	if err == nil && slices.ContainsFunc(ms, func(m *Dist[F]) bool { return m.grid != ms[0].grid }) {
		err = errors.New("the matrices are on different grids; take a norm on each, and combine them with math.Hypot")
	}
	if err != nil {
		return 0, dist.Refusal(dist.NormOp, err, all...).Run(ctx)
	}
	return dist.Norm(ctx, space, all)
}
