//go:build !purego

package reduce

import "golang.org/x/sys/cpu"

const vectorSet = "AVX2, F16C"

func vectorsSupported() bool { return cpu.X86.HasAVX2 && cpu.X86.HasF16C }

func everyForm(f vectorLoop) [numForms]vectorLoop {
	return [numForms]vectorLoop{f, f, f, f, f, f, f, f}
}
