package reduce

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"iter"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/internal/elem"
)

// variant is one way to call Combine.
type variant struct {
	typ   elem.Type
	op    elem.Op
	form  Form
	ranks int
}

func variants() iter.Seq[variant] {
	return func(yield func(variant) bool) {
		for typ := elem.Int8; typ < elem.NumTypes; typ++ {
			for op := range elem.NumOps {
				ranks := []int{3}
				if op == elem.Avg {
					ranks = []int{1, 3, 8, 1000}
				}
				for form := range Form(numForms) {
					for _, n := range ranks {
						if typ.Allows(op) && !yield(variant{typ, op, form, n}) {
							return
						}
					}
				}
			}
		}
	}
}

func (v variant) String() string {
	return fmt.Sprintf("%v of %v, form %03b, %d ranks", v.op, v.typ, v.form, v.ranks)
}

// size returns the bytes in one element of the operand that bit stands for.
func (v variant) size(bit Form) int {
	if v.form&bit != 0 {
		return For(v.typ, v.op).PartialSize
	}
	return v.typ.Size()
}

// scalar returns the width of an operand's numbers, and the bits of their
// infinity. Integers have none.
func (v variant) scalar(bit Form) (width int, infinity uint64) {
	width = v.size(bit)
	if v.typ.IsComplex() {
		width /= 2
	}
	switch {
	case v.typ.IsInteger():
		return min(width, 8), 0
	case width == 8:
		return 8, math.Float64bits(math.Inf(1))
	case width == 4:
		return 4, 0x7f800000
	case v.typ == elem.BFloat16:
		return 2, 0x7f80
	default:
		return 2, 0x7c00
	}
}

// random returns n elements of an operand: any bits, values near one, and the
// edges of the range, which for floats are zeros, subnormals, infinities and NaNs.
func (v variant) random(rng *rand.Rand, bit Form, n int) []byte {
	width, infinity := v.scalar(bit)
	sign := uint64(1) << (8*width - 1)
	one := infinity >> 1 & infinity
	edges := []uint64{0, 1, sign - 1, infinity - 1, infinity, infinity + 1, one}
	b := make([]byte, n*v.size(bit)+8)
	for i := 0; i < len(b)-8; i += width {
		x := rng.Uint64()
		switch rng.IntN(3) {
		case 0:
			x = edges[rng.IntN(len(edges))] | x&sign
		case 1:
			x = one | x&^infinity
		}
		binary.LittleEndian.PutUint64(b[i:], x)
	}
	return b[:len(b)-8]
}

// requireSame compares results bit for bit, except that any NaN is any other.
func (v variant) requireSame(t *testing.T, want, got []byte) {
	t.Helper()
	width, infinity := v.scalar(PartialOut)
	isNaN := func(b []byte) bool {
		var word [8]byte
		copy(word[:], b)
		return infinity != 0 && binary.LittleEndian.Uint64(word[:])&^(1<<(8*width-1)) > infinity
	}
	for i := 0; i < len(want); i += width {
		w, g := want[i:i+width], got[i:i+width]
		if !bytes.Equal(w, g) && (!isNaN(w) || !isNaN(g)) {
			t.Fatalf("%v: at byte %d of %d got %x, want %x", v, i, len(want), g, w)
		}
	}
}

func withoutVectors(k Kernel) *Kernel {
	for form := range k.forms {
		k.forms[form].vector = nil
	}
	return &k
}

// check compares Combine with the portable loop, out of place and in place, on
// operands that lie at any element's offset between guards.
func (v variant) check(t *testing.T, rng *rand.Rand, a, b []byte) {
	t.Helper()
	k := For(v.typ, v.op)
	want := make([]byte, len(a)/v.size(PartialA)*v.size(PartialOut))
	withoutVectors(*k).Combine(want, a, b, v.form, v.ranks)

	for _, alias := range []Form{PartialOut, PartialA, PartialB} {
		if (v.form&alias != 0) != (v.form&PartialOut != 0) {
			continue
		}
		arena := bytes.Repeat([]byte{0xa5}, len(want)+len(a)+len(b)+4*192)
		end, starts := 0, map[Form]int{}
		place := func(bit Form, content []byte) []byte {
			starts[bit] = end + 64 + rng.IntN(16)*min(v.typ.Size(), 8)
			end = starts[bit] + copy(arena[starts[bit]:], content)
			return arena[starts[bit]:end]
		}
		x, y := place(PartialA, a), place(PartialB, b)
		place(PartialOut, make([]byte, len(want)))
		out, expected := arena[starts[alias]:][:len(want)], slices.Clone(arena)

		k.Combine(out, x, y, v.form, v.ranks)
		v.requireSame(t, want, out)
		copy(expected[starts[alias]:], out)
		if !bytes.Equal(expected, arena) {
			t.Fatalf("%v: wrote outside its %d bytes", v, len(out))
		}
	}
}

func TestVectorLoopsMatchPortable(t *testing.T) {
	rng := rand.New(rand.NewPCG(5, 6))
	for v := range variants() {
		perStep := stepBytes / v.typ.Size()
		longest := 10 * perStep
		a, b := v.random(rng, PartialA, longest+1), v.random(rng, PartialB, longest+1)
		for n := range longest + 2 {
			if n <= 2*perStep || (n+1)%perStep <= 2 {
				v.check(t, rng, a[len(a)-n*v.size(PartialA):], b[:n*v.size(PartialB)])
			}
		}
	}
}

func TestLongOperandsTakeSeveralCalls(t *testing.T) {
	rng := rand.New(rand.NewPCG(7, 8))
	for v := range variants() {
		if v.ranks == 3 && (v.form == 0 || v.typ == elem.Float16 && v.op == elem.Sum) {
			n := (maxSteps+5)*stepBytes/v.typ.Size() + 1
			v.check(t, rng, v.random(rng, PartialA, n), v.random(rng, PartialB, n))
		}
	}
}

// Multiplying by one leaves only the conversions. Every 16-bit value is widened,
// and every float32 at or next to a value or a tie between two is rounded.
func TestVectorConversions(t *testing.T) {
	rng := rand.New(rand.NewPCG(9, 10))
	for _, half := range []struct {
		typ         elem.Type
		droppedBits int
	}{{elem.Float16, 13}, {elem.BFloat16, 16}} {
		var all []uint16
		for bits := range 1 << 16 {
			all = append(all, uint16(bits))
		}
		var edges []uint32
		for kept := range uint32(1) << (33 - half.droppedBits) {
			x := kept << (half.droppedBits - 1)
			edges = append(edges, x-1, x, x+1)
		}
		ones := elem.Bytes(slices.Repeat([]float32{1}, len(edges)))
		variant{half.typ, elem.Prod, PartialB | PartialOut, 2}.check(t, rng, elem.Bytes(all), ones[:4*len(all)])
		variant{half.typ, elem.Prod, PartialA | PartialB, 2}.check(t, rng, elem.Bytes(edges), ones)
	}
}

func TestShortOperandPanics(t *testing.T) {
	long, short := make([]byte, 128), make([]byte, 124)
	require.Panics(t, func() { For(elem.Float32, elem.Sum).Combine(long, short, long, 0, 2) })
	require.Panics(t, func() { For(elem.Float16, elem.Sum).Combine(long[:64], long, short, PartialB, 2) })
}

func TestCombineDoesNotAllocate(t *testing.T) {
	const n = 67
	out, a, b := make([]byte, 16*n), make([]byte, 16*n), make([]byte, 16*n)
	for v := range variants() {
		require.Zero(t, testing.AllocsPerRun(20, func() {
			For(v.typ, v.op).Combine(out[:n*v.size(PartialOut)], a, b, v.form, v.ranks)
		}), v)
	}
}

// BenchmarkCombine reports bytes of output a second, beside the portable loop's.
func BenchmarkCombine(b *testing.B) {
	for _, v := range []variant{
		{elem.Float32, elem.Sum, 0, 2},
		{elem.Float32, elem.Avg, 0, 2},
		{elem.Float32, elem.Avg, 0, 3},
		{elem.Float32, elem.Max, 0, 2},
		{elem.Float64, elem.Sum, 0, 2},
		{elem.Float16, elem.Sum, 0, 2},
		{elem.BFloat16, elem.Sum, 0, 2},
		{elem.Uint8, elem.Sum, 0, 2},
		{elem.Int64, elem.Min, 0, 2},
		{elem.Int32, elem.Avg, 0, 3},
		{elem.Complex64, elem.Prod, 0, 2},
	} {
		k := For(v.typ, v.op)
		portable := withoutVectors(*k)
		for _, size := range []int{8, 64 << 10} {
			out, x := make([]byte, size), make([]byte, size)
			y := slices.Clone(x)
			run := func(name string, k *Kernel) {
				b.Run(fmt.Sprintf("%v/%v/ranks=%d/%dB/%s", v.typ, v.op, v.ranks, size, name), func(b *testing.B) {
					b.SetBytes(int64(size))
					for b.Loop() {
						k.Combine(out, x, y, v.form, v.ranks)
					}
				})
			}
			run("best", k)
			run("portable", portable)
		}
	}
}
