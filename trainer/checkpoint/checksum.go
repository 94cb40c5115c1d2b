package checkpoint

import "hash/crc32"

// A checksum is the CRC-32 of zlib.
type checksum uint32

func (s *checksum) add(data []byte) { *s = checksum(crc32.Update(uint32(*s), crc32.IEEETable, data)) }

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
		t = t>>1 ^ t&1*crc32.IEEE
	}
	return product
}
