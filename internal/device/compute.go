package device

import (
	"fmt"

	"gonum.org/v1/gonum/blas"

	"github.com/lbcomm/lbcomm/internal/elem"
)

// Op is an elementwise operation. The GPU's kernels know its values.
type Op uint8

// The operations.
const (
	Fill      Op = iota // Alpha
	Scale               // Alpha·b
	AddScaled           // a + Alpha·b, with the product rounded before the sum
	Multiply            // a·b
	Divide              // a/b
	RoundTF32           // b, which is Float32, at the precision TF32
	RoundBF16           // the same at BF16
)

// Formula is an operation and its scalar.
type Formula struct {
	Op    Op
	Alpha float64
}

// Precision is matrix.Precision.
type Precision uint8

// The precisions.
const (
	Full Precision = iota
	TF32
	BF16
)

func (p Precision) String() string {
	if p > BF16 {
		return fmt.Sprintf("Precision(%d)", uint8(p))
	}
	return [...]string{"full", "TF32", "BF16"}[p]
}

// Product sets C to Alpha·op(A)·op(B) + Beta·C, and does not read C if Beta is 0.
//
// No view is empty, and all are row-major: ColStep is 1, and RowStep at least Cols.
// They are all Float32 or all Float64, except that with BF16, A or B may be BFloat16.
type Product struct {
	TransA, TransB blas.Transpose // NoTrans or Trans
	Alpha, Beta    float64
	A, B, C        View
	Precision      Precision // to which A and B are rounded

	RoundedA, RoundedB bool // the operand is from RoundAhead
}

// Gemm is s.Gemm for views that may be empty. It does not read A and B if Alpha is 0.
func Gemm(s Space, p Product) error {
	switch {
	case p.C.Empty():
		return nil
	case p.Alpha != 0 && !p.A.Empty():
		return s.Gemm(p)
	case p.Beta == 0:
		return s.Apply(Formula{Op: Fill}, p.C, View{}, View{})
	case p.Beta == 1:
		return nil
	}
	return s.Apply(Formula{Op: Scale, Alpha: p.Beta}, p.C, View{}, p.C)
}

// rowAlignment is the bytes to which the rows of an operand are aligned for tensor cores.
const rowAlignment = 16

// Aligned reports whether tensor cores can take the rows of a view on a device where they lie.
func (v View) Aligned() bool {
	return v.Addr%rowAlignment == 0 && v.RowStep*v.Type.Size()%rowAlignment == 0
}

// RoundAhead returns a copy of an operand of several Products, so that they need not each make
// one. The caller frees its Memory. It is empty if tensor cores can take v itself.
func RoundAhead(s Space, v View, p Precision) (View, error) {
	t := elem.Float32
	if s != Host && p == BF16 {
		t = elem.BFloat16
	}
	if p == Full || v.Empty() || s != Host && v.Type == t && v.Aligned() {
		return View{}, nil
	}
	return Rounded(s, v, p, t)
}

// Rounded returns a copy of a Product's operand at the precision TF32 or BF16, with
// elements of type t and aligned rows. The caller frees its Memory.
func Rounded(s Space, v View, p Precision, t elem.Type) (rounded View, err error) {
	unit := rowAlignment / t.Size()
	stride := (v.Cols + unit - 1) / unit * unit
	memory, err := s.Alloc(((v.Rows-1)*stride + v.Cols) * t.Size())
	if err != nil {
		return View{}, err
	}
	rounded = View{memory, t, v.Rows, v.Cols, stride, 1}
	switch {
	case t == elem.BFloat16 || v.Type == elem.BFloat16:
		err = s.Copy(rounded, v)
	case p == TF32:
		err = s.Apply(Formula{Op: RoundTF32}, rounded, View{}, v)
	default:
		err = s.Apply(Formula{Op: RoundBF16}, rounded, View{}, v)
	}
	if err != nil {
		Free(s, memory, &err)
		return View{}, err
	}
	return rounded, nil
}

// Alloc is s.Alloc that also takes 0.
func Alloc(s Space, n int) (Memory, error) {
	if n == 0 {
		return Memory{}, nil
	}
	return s.Alloc(n)
}

// Free is s.Free that also takes no memory. It sets *err, unless that holds an earlier error.
func Free(s Space, m Memory, err *error) {
	if m.Len == 0 {
		return
	}
	if failed := s.Free(m); *err == nil {
		*err = failed
	}
}
