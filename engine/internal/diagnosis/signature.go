// Package diagnosis finds, from what ranks say of themselves, who is at fault
// for a call that cannot end. It does no I/O.
package diagnosis

import (
	"cmp"
	"fmt"
	"math/bits"

	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/elem"
)

// Signature is what all ranks must agree on in a collective.
type Signature struct {
	Verb   call.Verb
	Type   elem.Type
	Op     elem.Op
	Device bool
	Root   int
	// Count is in elements: the buffer's, one block's, or the sum of the blocks
	// that every rank knows. It is 0 where only pairs of ranks know lengths.
	Count int
	// Blocks is a hash of the counts that every rank knows.
	Blocks uint64
	Shape  call.Shape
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

// contrast says what a rank did, in the respects in which s differs from other.
// It names the element type only if typed, or if that differs.
func (s *Signature) contrast(other *Signature, typed bool) string {
	if s.Operation() != other.Operation() || s.Verb != other.Verb && s.Detail == other.Detail {
		return "called " + s.Operation()
	}
	var text string
	add := func(format string, args ...any) {
		if text != "" {
			text += " and "
		}
		text += fmt.Sprintf(format, args...)
	}
	switch {
	case s.Shape != other.Shape && s.Shape.Matrix:
		add("a %d×%d %v matrix", s.Shape.Rows, s.Shape.Cols, s.Type)
	case s.Shape != other.Shape:
		add("a slice of %d %v", s.Count, s.Type)
	case !s.Type.Valid(): // not numbers, so Detail names the type
	case s.Type != other.Type || typed && s.Count != other.Count:
		add("%d %v", s.Count, s.Type)
	case s.Count != other.Count:
		add("%d", s.Count)
	case s.Blocks != other.Blocks:
		add("block counts with checksum %04x", uint16(s.Blocks))
	}
	if s.Op != other.Op {
		add("operator %v", s.Op)
	}
	if s.Root != other.Root {
		add("root %d", s.Root)
	}
	if s.Device != other.Device {
		add("%s memory", map[bool]string{false: "host", true: "device"}[s.Device])
	}
	if s.Detail != other.Detail && s.Detail != "" {
		add("%s", s.Detail)
	}
	return "passed " + cmp.Or(text, "other arguments")
}
