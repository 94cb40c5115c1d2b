package device

import (
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/kernel/vector"
)

func (host) ScaleAll(dst []View, alpha float64, src []View) error {
	for i := range dst {
		to, from := dst[i], src[i]
		JoinRows(&to, &from)
		for row := range to.Rows {
			if to.Type == elem.Float64 || from.Type == elem.Float64 {
				scaleRow(&to, alpha, &from, row)
			} else {
				scaleRow(&to, float32(alpha), &from, row)
			}
		}
	}
	return nil
}

func scaleRow[F vector.Float](dst *View, alpha F, src *View, row int) {
	bytes := func(v *View) []byte { return v.Bytes[row*v.RowStep*v.Type.Size():][:v.Cols*v.Type.Size()] }
	switch to, from := bytes(dst), bytes(src); {
	case alpha == 0:
		clear(to)
	case dst.Type == elem.BFloat16:
		vector.ToBFloat16(elem.Slice[elem.BFloat16Bits](to), alpha, elem.Slice[F](from))
	case src.Type == elem.BFloat16:
		vector.FromBFloat16(elem.Slice[F](to), elem.Slice[elem.BFloat16Bits](from))
	case alpha == 1:
		copy(to, from)
	default:
		vector.Scale(elem.Slice[F](to), alpha, elem.Slice[F](from))
	}
}
