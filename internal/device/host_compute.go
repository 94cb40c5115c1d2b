package device

import (
	"math"

	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/kernel/gemm"
	"github.com/lbcomm/lbcomm/internal/kernel/vector"
)

// OnHost returns the elements of a host view, whose type is F.
func OnHost[F gemm.Float](v View) gemm.Matrix[F] {
	return gemm.Matrix[F]{Data: elem.Slice[F](v.Bytes), Rows: v.Rows, Cols: v.Cols, RowStep: v.RowStep, ColStep: v.ColStep}
}

func (h host) Gemm(p Product) (err error) {
	if p.Precision != Full && !p.RoundedA {
		if p.A, err = Rounded(h, p.A, p.Precision, elem.Float32); err != nil {
			return err
		}
		defer Free(h, p.A.Memory, &err)
	}
	if p.Precision != Full && !p.RoundedB {
		if p.B, err = Rounded(h, p.B, p.Precision, elem.Float32); err != nil {
			return err
		}
		defer Free(h, p.B.Memory, &err)
	}
	if p.C.Type == elem.Float32 {
		multiply[float32](&p)
	} else {
		multiply[float64](&p)
	}
	return nil
}

func multiply[F gemm.Float](p *Product) {
	gemm.Installed(F(p.Alpha), OnHost[F](p.A).Op(p.TransA), OnHost[F](p.B).Op(p.TransB), F(p.Beta), OnHost[F](p.C))
}

// SyrkOnHost computes a product whose B is the transpose of its A, and whose C is symmetric.
func SyrkOnHost(p *Product) {
	if p.C.Type == elem.Float32 {
		syrk[float32](p)
	} else {
		syrk[float64](p)
	}
}

func syrk[F gemm.Float](p *Product) {
	c := OnHost[F](p.C)
	gemm.Product[F](gemm.Installed[F]).Syrk(gemm.Upper, F(p.Alpha), OnHost[F](p.A).Op(p.TransA), F(p.Beta), c)
	gemm.Mirror(gemm.Upper, c)
}

// chunkLen is how many elements that are not adjacent get gathered for one vector loop.
const chunkLen = 256

func (host) Apply(f Formula, dst, a, b View) error {
	JoinRows(&dst, &a, &b)
	if dst.Type == elem.Float32 {
		apply(f, OnHost[float32](dst), OnHost[float32](a), OnHost[float32](b))
	} else {
		apply(f, OnHost[float64](dst), OnHost[float64](a), OnHost[float64](b))
	}
	return nil
}

func apply[F gemm.Float](f Formula, dst, a, b gemm.Matrix[F]) {
	adjacent := func(m gemm.Matrix[F]) bool { return m.ColStep == 1 || len(m.Data) == 0 }
	if !adjacent(dst) || !adjacent(a) || !adjacent(b) {
		applyInChunks(f, dst, a, b)
		return
	}
	for i := range dst.Rows {
		applyToRun(f, dst.Data[i*dst.RowStep:][:dst.Cols], a.Data[i*a.RowStep:], b.Data[i*b.RowStep:])
	}
}

func applyInChunks[F gemm.Float](f Formula, dst, a, b gemm.Matrix[F]) {
	var x, y [chunkLen]F
	for i := range dst.Rows {
		for j := 0; j < dst.Cols; j += chunkLen {
			n := min(chunkLen, dst.Cols-j)
			left, right := gather(x[:n], a, i, j), gather(y[:n], b, i, j)
			to := dst.Data[i*dst.RowStep+j*dst.ColStep:]
			if dst.ColStep == 1 {
				applyToRun(f, to[:n], left, right)
			} else {
				applyToRun(f, x[:n], left, right)
				vector.CopyStrided(to, dst.ColStep, x[:], 1, n)
			}
		}
	}
}

// gather returns the elements of m's row i from column j on, in room if they are not adjacent.
func gather[F gemm.Float](room []F, m gemm.Matrix[F], i, j int) []F {
	from := m.Data[i*m.RowStep+j*m.ColStep:]
	if m.ColStep == 1 || len(from) == 0 {
		return from
	}
	vector.CopyStrided(room, 1, from, m.ColStep, len(room))
	return room
}

// The bits of a float32's significand that each precision lacks.
const droppedByTF32, droppedByBF16 = 13, 16

func applyToRun[F gemm.Float](f Formula, dst, a, b []F) {
	switch f.Op {
	case Fill:
		fill(dst, F(f.Alpha))
	case Scale:
		vector.Scale(dst, F(f.Alpha), b)
	case AddScaled:
		vector.AddScaled(dst, a, F(f.Alpha), b)
	case Multiply:
		vector.Multiply(dst, a, b)
	case Divide:
		vector.Divide(dst, a, b)
	case RoundTF32:
		vector.Round(elem.Slice[float32](elem.Bytes(dst)), elem.Slice[float32](elem.Bytes(b)), droppedByTF32)
	case RoundBF16:
		vector.Round(elem.Slice[float32](elem.Bytes(dst)), elem.Slice[float32](elem.Bytes(b)), droppedByBF16)
	}
}

func fill[F gemm.Float](dst []F, value F) {
	if math.Float64bits(float64(value)) == 0 {
		clear(dst)
		return
	}
	for i := range dst {
		dst[i] = value
	}
}
