//go:build race

package race

import (
	"runtime"
	"unsafe"
)

// Enabled says whether the race detector is on.
const Enabled = true

// Read reports that s is read.
func Read[T any](s []T) {
	runtime.RaceReadRange(unsafe.Pointer(unsafe.SliceData(s)), len(s)*int(unsafe.Sizeof(s[0])))
}

// Write reports that s is written.
func Write[T any](s []T) {
	runtime.RaceWriteRange(unsafe.Pointer(unsafe.SliceData(s)), len(s)*int(unsafe.Sizeof(s[0])))
}
