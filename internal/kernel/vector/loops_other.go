//go:build purego || !(amd64 || arm64)

package vector

import "unsafe"

const hasLoops = false

func (loop) call(_, _, _ unsafe.Pointer, _ int, _ float64) { panic("vector: no assembly") }

func (Rule) call(bool, *[4]unsafe.Pointer, int, unsafe.Pointer) { panic("vector: no assembly") }
