package dist

import (
	"fmt"
	"math"
	"slices"
	"sync"

	"gonum.org/v1/gonum/blas"

	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/device"
	"github.com/lbcomm/lbcomm/internal/elem"
)

// The names of the operations, in errors and counters.
const (
	RedistributeOp = "redistribute"
	TransposeOp    = "transpose"
	ContractOp     = "contract"
	GemmOp         = "gemm"
	ReduceRowsOp   = "reduce rows"
	ReduceColsOp   = "reduce columns"
	NormOp         = "norm"
)

// signature is what the ranks of a call must agree on.
type signature struct {
	op       string
	typ      elem.Type
	place    string
	matrices [3]outline

	transA, transB blas.Transpose
	precision      device.Precision
	alpha, beta    uint64 // as bits, so that a NaN equals itself

	reduction elem.Op

	listed   int    // the matrices of a norm
	listHash uint64 // of their outlines
}

// outline is a matrix in a signature.
type outline struct {
	layout     Layout
	rows, cols int
	grid       int // its serial, if the call has several
}

func (o outline) String() string {
	text := Matrix{Layout: o.layout, Rows: o.rows, Cols: o.cols}.String()
	if o.grid != 0 {
		text += fmt.Sprint(" on grid ", o.grid)
	}
	return text
}

func newSignature(op string, s device.Space, ms ...Matrix) signature {
	sig := signature{op: op, typ: ms[0].Local.Type, place: PlaceOf(s)}
	severalGrids := slices.ContainsFunc(ms, func(m Matrix) bool { return m.Grid != ms[0].Grid })
	for i, m := range ms {
		sig.matrices[i] = outline{layout: m.Layout, rows: m.Rows, cols: m.Cols}
		if severalGrids {
			sig.matrices[i].grid = m.Grid.serial
		}
	}
	return sig
}

// detail returns what a mismatch quotes of the call, besides its name and type.
func (s *signature) detail() string {
	m := s.matrices
	switch s.op {
	case GemmOp:
		return fmt.Sprintf("%v·(%v)%s·(%v)%s + %v·(%v) at %v precision, %s",
			math.Float64frombits(s.alpha), m[0], Mark(s.transA), m[1], Mark(s.transB), math.Float64frombits(s.beta), m[2], s.precision, s.place)
	case ReduceRowsOp, ReduceColsOp:
		return fmt.Sprintf("%v of %v, %s", s.reduction, m[0], s.place)
	case NormOp:
		return fmt.Sprintf("a list of %d that starts with %v and whose shapes and layouts hash to %x, %s", s.listed, m[0], s.listHash, s.place)
	}
	return fmt.Sprintf("%v to %v, %s", m[0], m[1], s.place)
}

// details keeps the text of signatures. Training repeats its calls, and formatting a small one
// costs more than making it.
type details struct {
	mu    sync.Mutex
	known map[signature]string
}

// maxDetails bounds the memory of a program whose calls all differ, as by a learning rate.
const maxDetails = 1024

// spec describes the call of a signature.
func (d *details) spec(s *signature) call.Spec {
	d.mu.Lock()
	defer d.mu.Unlock()
	detail, ok := d.known[*s]
	if !ok {
		if d.known == nil || len(d.known) == maxDetails {
			d.known = make(map[signature]string)
		}
		detail = s.detail()
		d.known[*s] = detail
	}
	return call.Spec{Verb: call.AllToAllV, Name: s.op, Type: s.typ, Detail: detail}
}
