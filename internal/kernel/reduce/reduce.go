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

import (
	"math/bits"
	"unsafe"

	"github.com/lbcomm/lbcomm/internal/elem"
)

//go:generate go run -C gen . -pkg reduce -out ../avx2_amd64.s -stubs ../avx2_amd64.go -table ../avx2_table_amd64.go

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

	wide     bool // PartialSize exceeds an element's size
	portable loop
	forms    [numForms]formKernel
}

// formKernel is what a Kernel knows of one Form.
type formKernel struct {
	vector     vectorLoop // nil where there is none for this processor
	out, a, b  uint8      // log₂ of the bytes in an element of each argument
	stepLength uint8      // log₂ of the elements in a step of vector
}

// loop is [Kernel.Combine] after its bounds checks. The operands are bare
// pointers so that all arguments travel in registers.
type loop func(out []byte, a, b unsafe.Pointer, form Form, ranks int)

var kernels [elem.NumTypes][elem.NumOps]Kernel

func init() {
	for t := elem.Int8; t < elem.NumTypes; t++ {
		for op := range elem.NumOps {
			kernels[t][op] = newKernel(t, op)
		}
	}
}

func newKernel(t elem.Type, op elem.Op) Kernel {
	k := Kernel{PartialSize: partialSize(t, op), portable: portableLoops[t][op]}
	k.wide = k.PartialSize > t.Size()
	logSize := func(partial Form) uint8 {
		if partial != 0 {
			return log2(k.PartialSize)
		}
		return log2(t.Size())
	}
	for form := range Form(numForms) {
		k.forms[form] = formKernel{
			out: logSize(form & PartialOut), a: logSize(form & PartialA), b: logSize(form & PartialB),
			stepLength: log2(stepBytes / t.Size()),
		}
		if vectorsSupported() {
			k.forms[form].vector = vectorLoops[t][op][form]
		}
	}
	return k
}

// Instructions names the vector instructions that the kernels use on this processor.
func Instructions() string {
	if vectorsSupported() {
		return vectorSet
	}
	return "none"
}

func log2(powerOfTwo int) uint8 { return uint8(bits.TrailingZeros(uint(powerOfTwo))) }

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
	if n := len(out); n < stepBytes && !k.wide && n <= len(a) && n <= len(b) {
		// The general case below would double the cost of a few elements.
		k.portable(out, unsafe.Pointer(unsafe.SliceData(a)), unsafe.Pointer(unsafe.SliceData(b)), form, ranks)
		return
	}
	f := &k.forms[form]
	n := len(out) >> f.out
	if len(a)>>f.a < n || len(b)>>f.b < n {
		panic("reduce: an operand has fewer elements than the result")
	}
	done := 0
	for f.vector != nil && (n-done)>>f.stepLength > 0 {
		done += f.runVector(&out[done<<f.out], &a[done<<f.a], &b[done<<f.b], n-done, ranks)
	}
	if done < n {
		k.portable(out[done<<f.out:], unsafe.Pointer(&a[done<<f.a]), unsafe.Pointer(&b[done<<f.b]), form, ranks)
	}
}

// Fold reduces the rows of two or more ranks into out, in the order of the ranks. partial
// holds as many partial results as out has elements. out may be exactly one of the rows.
func (k *Kernel) Fold(out, partial []byte, ranks int, row func(rank int) []byte) {
	total, form := row(0), Form(0)
	for rank := 1; rank < ranks-1; rank++ {
		k.Combine(partial, total, row(rank), form|PartialOut, ranks)
		total, form = partial, PartialA
	}
	k.Combine(out, total, row(ranks-1), form, ranks)
}
