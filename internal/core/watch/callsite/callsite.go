// Package callsite says where a program made a call. Recording that takes a few loads
// where Go keeps frame pointers, and the names are looked up only when an error asks.
package callsite

import (
	"fmt"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
)

// A Site is the return addresses of a call, innermost first, up to a zero. The zero Site is unknown.
type Site [20]uintptr

// IsKnown reports whether Record has been called since Forget.
func (s *Site) IsKnown() bool { return s[0] != 0 }

// Forget makes s unknown.
func (s *Site) Forget() { s[0] = 0 }

// String returns the innermost place outside the library, such as "train.go:88", or nothing.
func (s *Site) String() string {
	addresses := s[:]
	if end := slices.Index(addresses, 0); end >= 0 {
		addresses = addresses[:end]
	}
	// CallersFrames expands the inlined calls of an address only if another follows.
	frames := runtime.CallersFrames(append(slices.Clone(addresses), 0))
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		if frame.File != "" && !inLibrary(frame) {
			return fmt.Sprintf("%s:%d", filepath.Base(frame.File), frame.Line)
		}
	}
	return ""
}

func inLibrary(frame runtime.Frame) bool {
	if strings.HasPrefix(frame.Function, "github.com/lbcomm/lbcomm/") {
		return !strings.HasSuffix(frame.File, "_test.go")
	}
	return strings.HasPrefix(frame.Function, "runtime.")
}
