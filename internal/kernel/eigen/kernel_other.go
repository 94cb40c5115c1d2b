//go:build purego || !(amd64 || arm64)

package eigen

import "unsafe"

const hasAssembly = false

func rowsFloat32(_, _, _, _, _ unsafe.Pointer, _, _ int) { panic("eigen: no assembly") }
func rowsFloat64(_, _, _, _, _ unsafe.Pointer, _, _ int) { panic("eigen: no assembly") }
