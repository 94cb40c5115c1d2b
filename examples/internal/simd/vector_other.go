//go:build !amd64 || purego

package simd

func vectorLoops() *Loops[float32] { return nil }
