package checkpoint

import (
	"fmt"
	"hash/crc32"
)

// A checksum is a CRC-32C, for which processors have an instruction.
type checksum uint32

// Write adds data to what s sums up. It never fails.
func (s *checksum) Write(data []byte) (int, error) {
	s.add(data)
	return len(data), nil
}

func (s *checksum) add(data []byte) {
	*s = checksum(crc32.Update(uint32(*s), crc32.MakeTable(crc32.Castagnoli), data)) // the table is made once
}

func (s checksum) hex() string { return fmt.Sprintf("%08x", uint32(s)) }

// followedBy returns the term that a piece with checksum s contributes to the checksum of a
// whole, in which n bytes follow it. That checksum is the exclusive or of all pieces' terms,
// so ranks can each read a piece. The term is s·x⁸ⁿ, modulo the CRC's polynomial.
func (s checksum) followedBy(n int) checksum {
	for power := checksum(one >> 8); n > 0; n, power = n/2, power.times(power) {
		if n%2 == 1 {
			s = s.times(power)
		}
	}
	return s
}

// one is the polynomial 1. The CRC keeps the coefficient of xᵏ in bit 31−k.
const one = 1 << 31

func (s checksum) times(t checksum) (product checksum) {
	for bit := checksum(one); bit != 0; bit >>= 1 {
		if s&bit != 0 {
			product ^= t
		}
		t = t>>1 ^ (t&1)*crc32.Castagnoli
	}
	return product
}
