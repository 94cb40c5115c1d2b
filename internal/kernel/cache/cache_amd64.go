//go:build !purego && !race

package cache

import "unsafe"

const streams = true

// streamLines copies whole cache lines to an aligned dst, and fences the stores.
//
//go:noescape
func streamLines(dst, src *byte, lines int)

// Stream is copy for a dst that nobody will read from this core's cache soon. It
// writes to memory, without first fetching the lines or taking them from another
// core. The two must not overlap. A call cannot be preempted, so keep it short.
func Stream(dst, src []byte) {
	n := min(len(dst), len(src))
	head := min(n, int(-uintptr(unsafe.Pointer(unsafe.SliceData(dst)))%line))
	lines := (n - head) / line
	copy(dst[:head], src)
	if lines > 0 {
		streamLines(&dst[head], &src[head], lines)
	}
	copy(dst[head+lines*line:], src[head+lines*line:])
}

// Claim starts to take the lines of b, which is aligned to one and not empty, from
// other cores, so that writing them a little later does not stall.
//
//go:noescape
func Claim(b []byte)

// Fetch is Claim for lines that are about to be read.
//
//go:noescape
func Fetch(b []byte)
