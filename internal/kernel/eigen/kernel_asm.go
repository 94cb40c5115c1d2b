//go:build (amd64 || arm64) && !purego

package eigen

import (
	"runtime"
	"unsafe"

	"golang.org/x/sys/cpu"
)

// Every arm64 processor has NEON.
var hasAssembly = runtime.GOARCH == "arm64" || cpu.X86.HasAVX2 && cpu.X86.HasFMA

// These are multiplyRows, with the stride and the length in bytes.

//go:noescape
func rowsFloat32(a, weights, y, x, sums unsafe.Pointer, stride, length int)

//go:noescape
func rowsFloat64(a, weights, y, x, sums unsafe.Pointer, stride, length int)
