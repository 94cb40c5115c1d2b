//go:build !purego

package gemm

import "golang.org/x/sys/cpu"

func vectorSets() (sets []instructionSet) {
	if !cpu.X86.HasAVX2 || !cpu.X86.HasFMA {
		return nil
	}
	if cpu.X86.HasAVX512F {
		sets = append(sets, instructionSet{"AVX-512", &avx512Float32, &avx512Float64})
	}
	return append(sets, instructionSet{"AVX2", &avx2Float32, &avx2Float64})
}
