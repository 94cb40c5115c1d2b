package call

import (
	"math/bits"

	"github.com/lbcomm/lbcomm/internal/elem"
)

// Signature is what all ranks must agree on in a collective.
type Signature struct {
	Verb   Verb
	Type   elem.Type
	Op     elem.Op
	Device bool
	Root   int
	// Count is in elements: the buffer's, one block's, or the sum of the blocks
	// that every rank knows. It is 0 where only pairs of ranks know lengths.
	Count int
	// Blocks is a hash of the counts that every rank knows.
	Blocks uint64
	Shape  Shape
	Name   string
	Detail string
}

// Mix folds x into the hash h. All processes compute the same.
func Mix(h, x uint64) uint64 {
	hi, lo := bits.Mul64(h^0x9e3779b97f4a7c15, x^0xd1b54a32d192ed03)
	return hi ^ lo
}

// MixString is Mix for text.
func MixString(h uint64, s string) uint64 {
	for i := range len(s) {
		h = Mix(h, uint64(s[i]))
	}
	return h
}

// Hash returns the signature in the form that frames carry.
func (s *Signature) Hash() uint64 {
	kind := uint64(s.Verb) | uint64(s.Type)<<8 | uint64(s.Op)<<16 | uint64(s.Root)<<32
	if s.Device {
		kind |= 1 << 24
	}
	h := Mix(kind, uint64(s.Count)^s.Blocks)
	if s.Shape.Matrix {
		h = Mix(Mix(h, uint64(s.Shape.Rows)), uint64(s.Shape.Cols))
	}
	return MixString(MixString(h, s.Name), s.Detail)
}

// Operation returns the call's name in errors and counters.
func (s *Signature) Operation() string {
	if s.Name != "" {
		return s.Name
	}
	return s.Verb.String()
}
