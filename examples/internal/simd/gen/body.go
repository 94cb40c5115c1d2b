package main

import (
	"fmt"
	"math"
	"slices"
)

// value is a vector of eight floats, and the index of the instruction that computes it.
type value int

// instruction is one or more lines of assembly. In text, %[1]s is the register of the result,
// and the following verbs are those of the operands.
type instruction struct {
	text     string
	masked   string // replaces text in the last, partial vector
	operands []value
	register string // if the value lives in one throughout the loop
	inPlace  bool   // the result's register must start as a copy of the first operand
}

// body records what a loop does with one vector of each slice.
type body struct {
	*file
	pointers, scalars, results map[string]string // registers, by the Go name
	maxima                     []string          // the results that are no sums
	code                       []instruction
}

func (b *body) record(i instruction) value {
	b.code = append(b.code, i)
	return value(len(b.code) - 1)
}

func (b *body) scalar(name string) value { return b.record(instruction{register: b.scalars[name]}) }

func (b *body) constant(x float64) value {
	return b.record(instruction{text: "VBROADCASTSS " + b.address(math.Float32bits(float32(x))) + ", %[1]s"})
}

func (b *body) element(slice string) string { return fmt.Sprintf("(%s)(AX*4)", b.pointers[slice]) }

func (b *body) load(slice string) value {
	at := b.element(slice)
	return b.record(instruction{text: "VMOVUPS " + at + ", %[1]s", masked: "VMASKMOVPS " + at + ", " + mask + ", %[1]s"})
}

func (b *body) store(slice string, x value) {
	at := b.element(slice)
	b.record(instruction{text: "VMOVUPS %[2]s, " + at, masked: "VMASKMOVPS %[2]s, " + mask + ", " + at, operands: []value{x}})
}

func (b *body) binary(mnemonic string, x, y value) value {
	return b.record(instruction{text: mnemonic + " %[3]s, %[2]s, %[1]s", operands: []value{x, y}})
}

func (b *body) add(x, y value) value { return b.binary("VADDPS", x, y) }
func (b *body) sub(x, y value) value { return b.binary("VSUBPS", x, y) }
func (b *body) mul(x, y value) value { return b.binary("VMULPS", x, y) }
func (b *body) div(x, y value) value { return b.binary("VDIVPS", x, y) }

// clamp keeps a NaN, since these instructions then return their second operand.
func (b *body) clamp(x value, low, high float64) value {
	return b.binary("VMINPS", b.constant(high), b.binary("VMAXPS", b.constant(low), x))
}

// fma returns x·y + z.
func (b *body) fma(x, y, z value) value {
	return b.record(instruction{text: "VFMADD231PS %[4]s, %[3]s, %[1]s", operands: []value{z, x, y}, inPlace: true})
}

func (b *body) shiftLeft(x value, bits int) value {
	return b.record(instruction{text: fmt.Sprintf("VPSLLD $%d, %%[2]s, %%[1]s", bits), operands: []value{x}})
}

func (b *body) sum(result string, x value) { b.reduce("VADDPS", b.results[result], x) }

func (b *body) maximum(result string, x value) {
	b.maxima = append(b.maxima, result)
	b.reduce("VMAXPS", b.results[result], x)
}

func (b *body) reduce(mnemonic, total string, x value) {
	b.record(instruction{
		text:     mnemonic + " %[2]s, " + total + ", " + total,
		masked:   mnemonic + " %[2]s, " + total + ", %[1]s\n\tVBLENDVPS " + mask + ", %[1]s, " + total + ", " + total,
		operands: []value{x},
	})
}

// emit writes the code once. Each value takes one of the free registers until its last use.
func (b *body) emit(free []string, masked bool) {
	lastUse := make([]int, len(b.code))
	for at, i := range b.code {
		lastUse[at] = at
		for _, v := range i.operands {
			lastUse[v] = at
		}
	}
	holders := map[string]value{}
	registers := make([]string, len(b.code))
	for at, i := range b.code {
		if i.register != "" {
			registers[at] = i.register
			continue
		}
		if i.inPlace && lastUse[i.operands[0]] == at && b.code[i.operands[0]].register == "" {
			registers[at] = registers[i.operands[0]]
		} else {
			registers[at] = free[slices.IndexFunc(free, func(register string) bool {
				holder, held := holders[register]
				return !held || lastUse[holder] < at
			})]
			if i.inPlace {
				b.op("VMOVAPS %s, %s", registers[i.operands[0]], registers[at])
			}
		}
		holders[registers[at]] = value(at)

		args := []any{registers[at]}
		for _, v := range i.operands {
			args = append(args, registers[v])
		}
		if masked && i.masked != "" {
			b.op(i.masked, args...)
		} else {
			b.op(i.text, args...)
		}
	}
}
