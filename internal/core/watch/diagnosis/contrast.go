// Package diagnosis finds, from what ranks say of themselves, who is at fault
// for a call that cannot end. It does no I/O.
package diagnosis

import (
	"cmp"
	"fmt"

	"github.com/lbcomm/lbcomm/internal/call"
)

// contrast says what a rank did, in the respects in which s differs from other.
// It names the element type only if typed, or if that differs.
func contrast(s, other *call.Signature, typed bool) string {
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
