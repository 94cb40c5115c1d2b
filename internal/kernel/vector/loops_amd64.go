//go:build !purego

package vector

import "golang.org/x/sys/cpu"

var hasLoops = cpu.X86.HasAVX2
