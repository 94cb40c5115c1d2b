package matrix

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/device"
)

// AddScaled sets the local part of dst to a + alpha·b, with no communication. dst may be
// a or b, but must not overlap them otherwise. b may be one row or one column, which is
// repeated. The matrices are all on the host or all on one stream, and give the same bits
// there. Dists that are dealt differently are [engine.ErrInvalid].
func AddScaled[F float32 | float64](dst, a Matrix[F], alpha F, b Matrix[F]) error {
	const name = "add scaled"
	var v [3]device.View
	space, err := locateAll(v[:], dst, a, b)
	if err == nil {
		err = cmp.Or(checkDealing(dst, a, false), checkDealing(dst, b, true), checkDealing(a, b, true),
			checkOperand(v[0], v[1], "a", false), checkOperand(v[0], v[2], "b", true))
	}
	if err != nil {
		return invalid(name, err)
	}
	if v[0].Empty() {
		return nil
	}
	return failure(name, space.AddScaled(v[0], v[1], float64(alpha), v[2].Repeat(v[0].Rows, v[0].Cols)))
}

// Scale sets the local part of dst to alpha·a, by the rules of [AddScaled].
func Scale[F float32 | float64](dst Matrix[F], alpha F, a Matrix[F]) error {
	const name = "scale"
	var v [2]device.View
	space, err := locateAll(v[:], dst, a)
	if err == nil {
		err = cmp.Or(checkDealing(dst, a, false), checkOperand(v[0], v[1], "a", false))
	}
	if err != nil {
		return invalid(name, err)
	}
	if v[0].Empty() {
		return nil
	}
	return failure(name, space.AddScaled(v[0], device.View{}, float64(alpha), v[1]))
}

// checkOperand refuses a local part whose elements do not pair up with dst's. With
// repeat, it may have one row or column.
func checkOperand(dst, v device.View, name string, repeat bool) error {
	fits := func(n, wanted int) bool { return n == wanted || repeat && (n == 1 || wanted == 0) }
	if !fits(v.Rows, dst.Rows) || !fits(v.Cols, dst.Cols) {
		return fmt.Errorf("%s is %d×%d and dst %d×%d; they must be alike", name, v.Rows, v.Cols, dst.Rows, dst.Cols)
	}
	if dst.Overlaps(v) && !dst.Is(v) {
		return fmt.Errorf("dst overlaps %s in part", name)
	}
	return nil
}

// checkDealing refuses two Dists whose local elements are not the same ones of their
// wholes. With repeat, the second may have one row or column that all ranks hold.
func checkDealing[T engine.Number](first, second Matrix[T], repeat bool) error {
	d, _ := first.(*Dist[T])
	e, _ := second.(*Dist[T])
	if d == nil || e == nil {
		return nil
	}
	if d.grid == nil || e.grid == nil {
		return errNoGrid
	}
	rowsFit := e.rows == d.rows && e.layout.Rows == d.layout.Rows || repeat && e.rows == 1 && e.layout.Rows == Star
	colsFit := e.cols == d.cols && e.layout.Cols == d.layout.Cols || repeat && e.cols == 1 && e.layout.Cols == Star
	if !rowsFit || !colsFit {
		return fmt.Errorf("a %s matrix and a %s one are dealt differently; Redistribute one of them",
			describeShape(d.rows, d.cols, d.layout), describeShape(e.rows, e.cols, e.layout))
	}
	if d.grid != e.grid {
		return errSeveralGrids
	}
	return nil
}

var errSeveralGrids = errors.New("the matrices are on different grids; Redistribute one of them")
