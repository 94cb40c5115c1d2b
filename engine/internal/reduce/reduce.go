// Package reduce combines arrays of numbers elementwise, by the engine's number
// rules: integers wrap but their average does not, 16-bit floats accumulate in
// float32 and round once, Min and Max treat NaN and ±0 as Go's built-ins do, and
// no product is fused with a sum.
//
// A reduction over n ranks is a chain or tree of n−1 calls to [Kernel.Combine].
// What passes between them is a partial result, which may be wider than an
// element; the last call finishes it.
//
// Every kernel has a portable loop. A vector loop, where there is one, gives
// the same bits, except that it may pick another NaN.
package reduce

import "github.com/lbcomm/lbcomm/internal/elem"

// Form says which arguments of [Kernel.Combine] hold partial results. The
// others hold plain elements.
type Form uint8

// The bits of a Form.
const (
	PartialA Form = 1 << iota
	PartialB
	PartialOut

	numForms = 1 << iota
)

// Kernel applies one operator to one element type.
type Kernel struct {
	// PartialSize is the bytes in one element of a partial result.
	PartialSize int

	portable loop
}

// loop has the contract of [Kernel.Combine].
type loop func(out, a, b []byte, form Form, ranks int)

var kernels [elem.NumTypes][elem.NumOps]Kernel

func init() {
	for t := elem.Int8; t < elem.NumTypes; t++ {
		for op := range elem.NumOps {
			if t.Allows(op) {
				kernels[t][op] = Kernel{PartialSize: partialSize(t, op), portable: portableLoops[t][op]}
			}
		}
	}
}

func partialSize(t elem.Type, op elem.Op) int {
	switch {
	case t.IsInteger() && op == elem.Avg:
		return max(8, 2*t.Size())
	case (t == elem.Float16 || t == elem.BFloat16) && op != elem.Min && op != elem.Max:
		return 4
	default:
		return t.Size()
	}
}

// For returns the kernel of op on t, or nil if t does not allow op.
func For(t elem.Type, op elem.Op) *Kernel {
	if !t.Valid() || !t.Allows(op) {
		return nil
	}
	return &kernels[t][op]
}

// Combine sets each element of out to a op b. Unless form has PartialOut, it
// finishes the result: an average is divided by ranks, and a 16-bit float is
// rounded.
//
// The operands hold at least as many elements as out. out may be exactly a or b
// if both are partial or both are not; no other overlap is allowed.
func (k *Kernel) Combine(out, a, b []byte, form Form, ranks int) {
	k.portable(out, a, b, form, ranks)
}
