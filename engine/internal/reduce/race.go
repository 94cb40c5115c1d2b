//go:build race

package reduce

import (
	"runtime"
	"unsafe"
)

// The race detector does not see what assembly touches unless it is told.

func reportRead(p *byte, n int)  { runtime.RaceReadRange(unsafe.Pointer(p), n) }
func reportWrite(p *byte, n int) { runtime.RaceWriteRange(unsafe.Pointer(p), n) }
