package device

import (
	"context"
	"math"

	"github.com/lbcomm/lbcomm/internal/elem"
)

// Squares is a sum of squares that neither overflows nor underflows. As in Blue's algorithm it
// has three parts, of which two are scaled. Sums are added part by part.
type Squares [3]float64

// The parts of Squares.
const (
	smallSquares  = iota // of elements times squaresScale
	mediumSquares        // each term lies from 1/largestMedium to largestMedium, unless it is of float32s
	largeSquares         // of elements divided by squaresScale

	squaresScale  = 0x1p600
	largestMedium = 0x1p900
)

// NewSquares returns the sum of the squares of some elements of type t. sum returns that of the
// elements times a power of two, which is 1 unless the result has been out of range.
func NewSquares(t elem.Type, sum func(scale float64) (float64, error)) (s Squares, err error) {
	plain, err := sum(1)
	switch {
	case err != nil:
	case t == elem.Float64 && plain > largestMedium:
		s[largeSquares], err = sum(1 / squaresScale)
	case t == elem.Float64 && plain < 1/largestMedium:
		s[smallSquares], err = sum(squaresScale)
	default:
		s[mediumSquares] = plain
	}
	return s, err
}

// Norm returns the square root of the sum.
func (s Squares) Norm() float64 {
	switch small, medium, large := s[smallSquares], s[mediumSquares], s[largeSquares]; {
	case large != 0:
		return math.Sqrt(large+medium/squaresScale/squaresScale) * squaresScale
	case medium != 0:
		return math.Sqrt(medium + small/squaresScale/squaresScale)
	default:
		return math.Sqrt(small) / squaresScale
	}
}

// SumSquares waits for the sum of the squares in some views of type t, which are as SumSquaresAll
// takes them. A temporary has at most room bytes.
func SumSquares(ctx context.Context, s Space, t elem.Type, views []View, room int) (Squares, error) {
	return NewSquares(t, func(scale float64) (total float64, err error) {
		sums := make([]float64, len(views))
		if scale == 1 {
			err = s.SumSquaresAll(ctx, sums, views)
		}
		for i, v := range views {
			if scale != 1 && err == nil {
				sums[i], err = sumScaledSquares(ctx, s, v, scale, max(1, room/t.Size()))
			}
			total += sums[i]
		}
		return total, err
	})
}

// sumScaledSquares scales v into a temporary, at most limit elements at a time.
func sumScaledSquares(ctx context.Context, s Space, v View, scale float64, limit int) (total float64, err error) {
	width := min(v.Cols, limit)
	height := min(v.Rows, limit/width)
	memory, err := s.Alloc(height * width * v.Type.Size())
	if err != nil {
		return 0, err
	}
	defer Free(s, memory, &err)
	sum := make([]float64, 1)
	for i := 0; i < v.Rows; i += height {
		for j := 0; j < v.Cols; j += width {
			tile := v.Select(Range{i, 1, min(height, v.Rows-i)}, Range{j, 1, min(width, v.Cols-j)})
			scaled := Packed(memory, v.Type, tile.Rows, tile.Cols)
			if err := s.Apply(Formula{Op: Scale, Alpha: scale}, scaled, View{}, tile); err != nil {
				return 0, err
			}
			if err := s.SumSquaresAll(ctx, sum, []View{scaled}); err != nil {
				return 0, err
			}
			total += sum[0]
		}
	}
	return total, nil
}
