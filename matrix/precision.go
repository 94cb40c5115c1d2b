package matrix

import (
	"fmt"

	"github.com/lbcomm/lbcomm/internal/device"
	"github.com/lbcomm/lbcomm/internal/elem"
)

// Precision says how many bits of its operands a product uses. The zero value uses all.
//
// With [TF32] and [BF16], each element of a and b is rounded to nearest, and the products
// are summed in float32. A GPU then uses its tensor cores. The host rounds in the same way,
// so that a program can be tested without a GPU, but gains no speed. Both are
// [engine.ErrInvalid] with float64. In large TF32 products it is cuBLAS that rounds, and
// NVIDIA does not specify how.
type Precision uint8

// The reduced precisions. Both have the range of float32.
const (
	TF32 = Precision(device.TF32) // 11 significant bits
	BF16 = Precision(device.BF16) // 8 significant bits, as engine.BFloat16 has
)

func (p Precision) String() string { return device.Precision(p).String() }

// checkPrecision returns the optional precision of a product of t.
func checkPrecision(t elem.Type, optional []Precision) (device.Precision, error) {
	if len(optional) == 0 {
		return device.Full, nil
	}
	switch p := optional[0]; {
	case len(optional) > 1:
		return 0, fmt.Errorf("%d precisions; pass one at most", len(optional))
	case p > BF16:
		return 0, fmt.Errorf("%v; pass TF32, BF16, or 0 for full precision", p)
	case p != 0 && t != elem.Float32:
		return 0, fmt.Errorf("precision %v with %v; it is for float32", p, t)
	default:
		return device.Precision(p), nil
	}
}
