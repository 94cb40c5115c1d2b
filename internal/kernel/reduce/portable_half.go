package reduce

import (
	"unsafe"

	"github.com/lbcomm/lbcomm/internal/elem"
)

// halfKernel is an operator on float16 or bfloat16. It widens a block of each
// operand, and runs the float32 loop on them.
type halfKernel struct {
	typ elem.Type
	op  elem.Op
}

// halfBlock is short, because a call on one element has to clear it too.
type halfBlock [32]float32

func halfLoops(t elem.Type) (loops [elem.NumOps]loop) {
	for op := range elem.NumOps {
		loops[op] = halfKernel{t, op}.combine
	}
	return loops
}

func (k halfKernel) combine(out []byte, a, b unsafe.Pointer, form Form, ranks int) {
	if partialSize(k.typ, k.op) == k.typ.Size() {
		form = 0
	}
	total := len(out) / 2
	if form&PartialOut != 0 {
		total /= 2
	}
	var x, y halfBlock
	for start := 0; start < total; start += len(x) {
		n := min(len(x), total-start)
		v, w := k.widen(x[:n], a, start, form&PartialA), k.widen(y[:n], b, start, form&PartialB)
		if form&PartialOut != 0 {
			k.apply(out[4*start:][:4*n], v, w, form, ranks)
		} else {
			k.apply(elem.Bytes(x[:n]), v, w, form, ranks)
			k.round(elem.Slice[uint16](out)[start:], x[:n])
		}
	}
}

// widen returns len(scratch) float32 values of an operand, from start on.
func (k halfKernel) widen(scratch []float32, operand unsafe.Pointer, start int, partial Form) unsafe.Pointer {
	switch {
	case partial != 0:
		return unsafe.Add(operand, 4*start)
	case k.typ == elem.BFloat16:
		for i := range scratch {
			scratch[i] = at[elem.BFloat16Bits](operand, start+i).Float32()
		}
	default:
		for i := range scratch {
			scratch[i] = at[elem.Float16Bits](operand, start+i).Float32()
		}
	}
	return unsafe.Pointer(&scratch[0])
}

// apply calls the loops by name, since a call through portableLoops would move
// the blocks to the heap.
func (k halfKernel) apply(out []byte, a, b unsafe.Pointer, form Form, ranks int) {
	switch k.op {
	case elem.Sum:
		sum[float32](out, a, b, form, ranks)
	case elem.Prod:
		product[float32](out, a, b, form, ranks)
	case elem.Min:
		minimum[float32](out, a, b, form, ranks)
	case elem.Max:
		maximum[float32](out, a, b, form, ranks)
	default:
		floatAverage[float32](out, a, b, form, ranks)
	}
}

func (k halfKernel) round(out []uint16, values []float32) {
	if k.typ == elem.BFloat16 {
		for i, x := range values {
			out[i] = uint16(elem.ToBFloat16(x))
		}
		return
	}
	for i, x := range values {
		out[i] = uint16(elem.ToFloat16(x))
	}
}
