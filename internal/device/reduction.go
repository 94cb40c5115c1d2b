package device

import (
	"encoding/binary"
	"math"

	"github.com/lbcomm/lbcomm/internal/elem"
)

// Reduction combines Len elements into one, in stages: each rank reduces its own to a partial
// result, and the ranks combine those.
type Reduction struct {
	Type elem.Type
	Op   elem.Op
	Len  int
}

// For an average, an integer is widened to 64 bits, biased by 2⁶³ if it has a sign, and cut
// into digits that are summed apart. So fewer than 2⁴⁷ of them cannot overflow.
const (
	averageDigits = 4
	digitBits     = 64 / averageDigits
)

// Partial says what a partial result of r is: width elements, which the returned reduction
// combines one by one.
func (r Reduction) Partial() (_ Reduction, width int) {
	switch {
	case r.Op == elem.Avg && r.Type.IsInteger():
		return Reduction{elem.Uint64, elem.Sum, r.Len}, averageDigits
	case r.Type == elem.Float16 || r.Type == elem.BFloat16:
		r.Type = elem.Float32
	}
	if r.Op == elem.Avg {
		r.Op = elem.Sum
	}
	return r, 1
}

// Identity returns the bytes of an element of a partial result of no elements, padded with zeros.
func (r Reduction) Identity() (element [16]byte) {
	p, _ := r.Partial()
	size := p.Type.Size()
	if p.Type.IsInteger() {
		var sign uint64
		if isSigned(p.Type) {
			sign = 1 << (8*size - 1)
		}
		ones := uint64(math.MaxUint64) >> (64 - 8*size)
		binary.LittleEndian.PutUint64(element[:], [elem.NumOps]uint64{elem.Prod: 1, elem.Min: ones ^ sign, elem.Max: sign, elem.And: ones}[p.Op])
		return element
	}
	var zero float64
	if r.Len > 0 {
		zero = math.Copysign(0, -1) // which alone changes no sum, though that of nothing is +0
	}
	value := [elem.NumOps]complex128{elem.Sum: complex(zero, zero), elem.Prod: 1, elem.Min: complex(math.Inf(1), 0), elem.Max: complex(math.Inf(-1), 0)}[p.Op]
	if p.Type == elem.Float32 || p.Type == elem.Complex64 {
		copy(element[:size], elem.Bytes([]complex64{complex64(value)}))
	} else {
		copy(element[:size], elem.Bytes([]complex128{value}))
	}
	return element
}

func isSigned(t elem.Type) bool { return t >= elem.Int8 && t <= elem.Int64 }
