package device

import (
	"encoding/binary"
	"slices"

	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/kernel/vector"
)

// digits is a partial result of an average of integers, the least significant first.
type digits [averageDigits]uint64

const signBias = 1 << 63

// spreadDigits fills room with the digits of the integers that lie packed at its start.
func spreadDigits(room []byte, t elem.Type) {
	all, size := elem.Slice[digits](room), t.Size()
	for i := range slices.Backward(all) { // so that none is overwritten before it is read
		top := binary.LittleEndian.Uint64(room[i*size:]) << (64 - 8*size)
		x := top >> (64 - 8*size)
		if isSigned(t) {
			x = uint64(int64(top)>>(64-8*size)) ^ signBias
		}
		for k := range averageDigits {
			all[i][k] = x >> (k * digitBits) & (1<<digitBits - 1)
		}
	}
}

// average returns the bits of the average of n integers, truncated toward zero.
func (d *digits) average(n uint64, signed bool) uint64 {
	var quotient, remainder uint64
	for _, digit := range slices.Backward(d[:]) {
		dividend := remainder<<digitBits + digit
		quotient, remainder = quotient<<digitBits+dividend/n, dividend%n
	}
	if !signed {
		return quotient
	}
	if quotient < signBias && remainder > 0 {
		quotient++
	}
	return quotient ^ signBias
}

func (host) Average(r Reduction, dst View, sums Memory) error {
	partial, _ := r.Partial()
	switch partial.Type {
	case elem.Float32, elem.Complex64:
		divide(elem.Slice[float32](sums.Bytes), r.Len)
	case elem.Float64, elem.Complex128:
		divide(elem.Slice[float64](sums.Bytes), r.Len)
	default:
		for i, d := range elem.Slice[digits](sums.Bytes) {
			binary.LittleEndian.PutUint64(sums.Bytes[i*r.Type.Size():], d.average(uint64(r.Len), isSigned(r.Type)))
		}
		partial.Type = r.Type
	}
	copyOnHost(dst, Packed(sums, partial.Type, 1, dst.Cols))
	return nil
}

func divide[F vector.Float](sums []F, n int) {
	for i := range sums {
		sums[i] /= F(n)
	}
}
