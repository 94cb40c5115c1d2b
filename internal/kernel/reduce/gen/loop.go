package main

import (
	"slices"
	"strings"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// The values of reduce.Form.
const (
	partialA = 1 << iota
	partialB
	partialOut
	numForms
)

const (
	vectorBytes = 32
	unroll      = 4 // vectors in flight in the main loop
)

// kernel is the arithmetic of a loop, and how its plain elements are stored.
type kernel struct {
	symbol  string
	stored  encoding
	combine arithmetic
}

// operator is a kernel in the role of an elem.Op.
type operator struct {
	name    string
	kernel  kernel
	widens  bool       // partial results are float32, and elements are not
	average *precision // if set, a finished result is divided by the ranks
}

var emitted = map[string]bool{}

// emitForms emits the functions that op needs and no earlier operator did, and
// returns the Go expression that lists them by form.
func (op operator) emitForms() string {
	var symbols []string
	for form := range numForms {
		f := op.function(form)
		if !emitted[f.symbol] {
			emitted[f.symbol] = true
			f.emit()
		}
		symbols = append(symbols, f.symbol)
	}
	if len(slices.Compact(slices.Clone(symbols))) == 1 {
		return "everyForm(" + symbols[0] + ")"
	}
	return "{\n" + strings.Join(symbols[:partialOut], ", ") + ",\n" + strings.Join(symbols[partialOut:], ", ") + ",\n}"
}

// function is one assembly function: a reduce.vectorLoop.
type function struct {
	kernel
	out, a, b stream
	average   *precision
}

// stream is an operand in memory. Each step of the loop takes 32 bytes of plain
// elements from it, or their partial results.
type stream struct {
	encoding
	stepBytes int
	pointer   reg.Register
}

func (op operator) function(form int) function {
	f := function{kernel: op.kernel}
	if op.average != nil && form&partialOut == 0 {
		f.average = op.average
		f.symbol = strings.Replace(f.symbol, "sum", "avg", 1)
	}
	wide := ""
	streamFor := func(bit int, name string) stream {
		if op.widens && form&bit != 0 {
			wide += name
			return stream{encoding: native, stepBytes: 2 * vectorBytes}
		}
		return stream{encoding: f.stored, stepBytes: vectorBytes}
	}
	f.a, f.b, f.out = streamFor(partialA, "A"), streamFor(partialB, "B"), streamFor(partialOut, "Out")
	if wide != "" {
		f.symbol += "Partial" + wide
	}
	return f
}

func (f function) emit() {
	TEXT(f.symbol, NOSPLIT, "func(out, a, b *byte, steps, ranks int)")
	Pragma("noescape")
	f.out.pointer = Load(Param("out"), GP64())
	f.a.pointer = Load(Param("a"), GP64())
	f.b.pointer = Load(Param("b"), GP64())
	steps := Load(Param("steps"), GP64())
	if f.average == nil {
		f.emitLoops("", steps, f.combine())
		return
	}

	p, add := f.average, f.combine()
	ranks, lowerBits := Load(Param("ranks"), GP64()), GP64()
	factor := p.splatInteger(ranks)
	LEAQ(Mem{Base: ranks, Disp: -1}, lowerBits)
	TESTQ(ranks, lowerBits)
	JZ(LabelRef("scale"))
	f.emitLoops("", steps, func(x, y vector) vector { return apply(p.div, add(x, y), factor) })

	Label("scale")
	Comment("A power of two has an exact reciprocal, and multiplying is faster.")
	one := GP64()
	MOVQ(U32(1), one)
	p.div(factor, p.splatInteger(one), factor)
	f.emitLoops("scale_", steps, func(x, y vector) vector { return apply(p.mul, add(x, y), factor) })
}

// emitLoops emits an unrolled loop, a loop for the remaining steps, and the
// return.
func (f function) emitLoops(prefix string, steps reg.Register, combine binary) {
	store := f.out.storer()
	emitLoop := func(name string, count int) {
		label := prefix + name
		CMPQ(steps, U8(count))
		JB(LabelRef(label + "_done"))
		Label(label)
		results := make([][]vector, count)
		for step := range results {
			for part := range f.stored.vectors() {
				x, y := f.a.load(f.a.at(step), part), f.b.load(f.b.at(step), part)
				results[step] = append(results[step], combine(x, y))
			}
		}
		// Storing last keeps a store from holding up a load whose address has
		// the same low bits.
		for step, result := range results {
			store(f.out.at(step), result)
		}
		for _, s := range []stream{f.a, f.b, f.out} {
			ADDQ(U32(count*s.stepBytes), s.pointer)
		}
		SUBQ(U8(count), steps)
		CMPQ(steps, U8(count))
		JAE(LabelRef(label))
		Label(label + "_done")
	}
	emitLoop("unrolled", unroll/f.stored.vectors())
	emitLoop("single", 1)
	VZEROUPPER()
	RET()
}

func (s stream) at(step int) Mem { return Mem{Base: s.pointer, Disp: step * s.stepBytes} }
