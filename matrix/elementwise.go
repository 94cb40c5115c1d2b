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
// there. Dists that are dealt differently are [engine.ErrInvalid]; an axis that is repeated must be Star.
func AddScaled[F float32 | float64](dst, a Matrix[F], alpha F, b Matrix[F]) error {
	return applyBinary("add scaled", device.Formula{Op: device.AddScaled, Alpha: float64(alpha)}, dst, a, b)
}

// MulElem sets each element of dst to the product of a's and b's, by the rules of [AddScaled].
func MulElem[F float32 | float64](dst, a, b Matrix[F]) error {
	return applyBinary("multiply elements", device.Formula{Op: device.Multiply}, dst, a, b)
}

// DivElem sets each element of dst to a's divided by b's, by the rules of [AddScaled].
func DivElem[F float32 | float64](dst, a, b Matrix[F]) error {
	return applyBinary("divide elements", device.Formula{Op: device.Divide}, dst, a, b)
}

func applyBinary[F float32 | float64](name string, f device.Formula, dst, a, b Matrix[F]) error {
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
	return failure(name, space.Apply(f, v[0], v[1], v[2].Repeat(v[0].Rows, v[0].Cols)))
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
	return failure(name, space.Apply(device.Formula{Op: device.Scale, Alpha: float64(alpha)}, v[0], device.View{}, v[1]))
}

// Fill sets every element of dst's local part to value.
func Fill[F float32 | float64](dst Matrix[F], value F) error {
	const name = "fill"
	local, err := locate(dst)
	if err != nil {
		return invalid(name, err)
	}
	if local.Empty() {
		return nil
	}
	return failure(name, local.space.Apply(device.Formula{Op: device.Fill, Alpha: float64(value)}, local.View, device.View{}, device.View{}))
}

// Convert sets the local part of dst to that of src, by the rules of [AddScaled]. Each type
// is float32, float64, [engine.Float16] or [engine.BFloat16]. Every element is rounded once,
// to nearest with ties to even.
func Convert[D, S engine.Number](dst Matrix[D], src Matrix[S]) error {
	to, errDst := locate(dst)
	from, errSrc := locate(src)
	return convert(to, from, cmp.Or(errDst, errSrc, checkDealing(dst, src, false)))
}

// convert is the part of Convert that is the same for all types. bad is what is wrong so far.
func convert(dst, src located, bad error) error {
	const name = "convert"
	switch {
	case bad != nil:
	case !dst.Type.IsFloat() || !src.Type.IsFloat():
		bad = fmt.Errorf("from %v to %v; both must be float16, bfloat16, float32 or float64", src.Type, dst.Type)
	case dst.space != src.space:
		bad = errSeveralPlaces
	default:
		bad = checkOperand(dst.View, src.View, "src", false)
	}
	if bad != nil {
		return invalid(name, bad)
	}
	if dst.Empty() || dst.Is(src.View) {
		return nil
	}
	return failure(name, dst.space.Copy(dst.View, src.View))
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
func checkDealing[T, U engine.Number](first Matrix[T], second Matrix[U], repeat bool) error {
	d, _ := first.(*Dist[T])
	e, _ := second.(*Dist[U])
	if d == nil || e == nil {
		return nil
	}
	if d.grid == nil || e.grid == nil {
		return errNoGrid
	}
	fits := func(length, otherLength int, axis, otherAxis Axis) bool {
		if repeat && otherLength == 1 && (otherAxis == Star || otherAxis == Circ && axis == Circ) {
			return true
		}
		return otherLength == length && otherAxis == axis
	}
	if !fits(d.rows, e.rows, d.layout.Rows, e.layout.Rows) || !fits(d.cols, e.cols, d.layout.Cols, e.layout.Cols) {
		hint := ""
		if repeat && (e.rows == 1 || e.cols == 1) {
			hint = ", with Star for the axis that is repeated"
		}
		return fmt.Errorf("a %v matrix and a %v one are dealt differently; Redistribute one of them%s", d.whole(), e.whole(), hint)
	}
	if d.grid != e.grid {
		return errSeveralGrids
	}
	return nil
}

var errSeveralGrids = errors.New("the matrices are on different grids; Redistribute one of them")
