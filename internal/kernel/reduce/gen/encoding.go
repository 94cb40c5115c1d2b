package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
)

// encoding moves one step's elements between memory and the vectors that
// compute on them.
type encoding struct {
	widens bool // 32 bytes of elements fill two vectors
	load   func(step Mem, part int) vector
	// storer emits the constants that storing needs, ahead of the loop.
	storer func() func(step Mem, parts []vector)
}

func (e encoding) vectors() int {
	if e.widens {
		return 2
	}
	return 1
}

var native = encoding{
	load: func(step Mem, part int) vector { return unary(VMOVDQU, step.Offset(part*vectorBytes)) },
	storer: func() func(Mem, []vector) {
		return func(step Mem, parts []vector) {
			for part, x := range parts {
				VMOVDQU(x, step.Offset(part*vectorBytes))
			}
		}
	},
}

var float16 = encoding{
	widens: true,
	load: func(step Mem, part int) vector {
		x := YMM()
		VCVTPH2PS(step.Offset(part*vectorBytes/2), x)
		return x
	},
	storer: func() func(Mem, []vector) {
		const toNearestEven = U8(0)
		return func(step Mem, parts []vector) {
			for part, x := range parts {
				VCVTPS2PH(toNearestEven, x, step.Offset(part*vectorBytes/2))
			}
		}
	},
}

var bfloat16 = encoding{
	widens: true,
	load: func(step Mem, part int) vector {
		return apply(VPSLLD, unary(VPMOVZXWD, step.Offset(part*vectorBytes/2)), U8(16))
	},
	storer: func() func(Mem, []vector) {
		one, belowHalf := splat(0x00000001_00000001), splat(0x00007fff_00007fff)
		// As elem.ToBFloat16. A NaN is cut short, which leaves it a NaN because
		// it is quiet or came from a bfloat16.
		round := func(x vector) vector {
			odd := apply(VPAND, apply(VPSRLD, x, U8(16)), one)
			bias := apply(VPAND, apply(VPADDD, odd, belowHalf), single.compare(ordered, x, x))
			return apply(VPSRLD, apply(VPADDD, x, bias), U8(16))
		}
		return func(step Mem, parts []vector) {
			// Packing interleaves the two vectors' halves.
			packed := apply(VPACKUSDW, round(parts[0]), round(parts[1]))
			VMOVDQU(apply(VPERMQ, packed, U8(0b11_01_10_00)), step)
		}
	},
}
