package optim

import (
	"iter"

	"github.com/lbcomm/lbcomm/internal/device"
)

// A span is the elements from lo to hi−1 of a matrix, counted row by row, or of a bucket.
type span struct{ lo, hi int }

func (s span) len() int { return s.hi - s.lo }

// A rectangle is a part of a span that a View can describe.
type rectangle struct {
	first      int // the number of its first element in the matrix
	rows, cols device.Range
}

// rectangles cuts s, in a matrix of so many columns, into the end of a row, whole rows,
// and the start of a row. It leaves out those that are empty.
func (s span) rectangles(cols int) iter.Seq[rectangle] {
	return func(yield func(rectangle) bool) {
		for at := s.lo; at < s.hi; {
			height, width := 1, min(cols-at%cols, s.hi-at)
			if width == cols {
				height = (s.hi - at) / cols
			}
			if !yield(rectangle{at, device.Range{First: at / cols, Step: 1, Count: height}, device.Range{First: at % cols, Step: 1, Count: width}}) {
				return
			}
			at += height * width
		}
	}
}

func (r rectangle) of(v device.View) device.View { return v.Select(r.rows, r.cols) }

// packedIn returns r's elements in memory that holds those of like's type row by row, with
// the matrix's element 0 at the given index. That may be negative.
func (r rectangle) packedIn(m device.Memory, like device.View, origin int) device.View {
	size := like.Type.Size()
	return device.Packed(m.Slice((origin+r.first)*size, r.rows.Count*r.cols.Count*size), like.Type, r.rows.Count, r.cols.Count)
}
