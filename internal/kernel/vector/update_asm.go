//go:build (amd64 || arm64) && !purego

package vector

import "unsafe"

// call updates a positive number of whole steps, of p, g, m and v at the given addresses.
// Its prologue is where a long loop can be preempted.
//
//go:noinline
func (r Rule) call(double bool, at *[4]unsafe.Pointer, bytes int, k unsafe.Pointer) {
	switch {
	case r == SGD && double:
		sgdFloat64(at, bytes, k)
	case r == SGD:
		sgdFloat32(at, bytes, k)
	case r == Momentum && double:
		momentumFloat64(at, bytes, k)
	case r == Momentum:
		momentumFloat32(at, bytes, k)
	case double:
		adamWFloat64(at, bytes, k)
	default:
		adamWFloat32(at, bytes, k)
	}
}

//go:noescape
func sgdFloat32(at *[4]unsafe.Pointer, bytes int, k unsafe.Pointer)

//go:noescape
func sgdFloat64(at *[4]unsafe.Pointer, bytes int, k unsafe.Pointer)

//go:noescape
func momentumFloat32(at *[4]unsafe.Pointer, bytes int, k unsafe.Pointer)

//go:noescape
func momentumFloat64(at *[4]unsafe.Pointer, bytes int, k unsafe.Pointer)

//go:noescape
func adamWFloat32(at *[4]unsafe.Pointer, bytes int, k unsafe.Pointer)

//go:noescape
func adamWFloat64(at *[4]unsafe.Pointer, bytes int, k unsafe.Pointer)
