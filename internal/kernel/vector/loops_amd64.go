//go:build !purego

package vector

import "golang.org/x/sys/cpu"

// Every processor with AVX2 also has F16C.
var hasLoops = cpu.X86.HasAVX2
