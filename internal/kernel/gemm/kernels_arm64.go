//go:build !purego

package gemm

// Every arm64 processor has NEON.
func vectorSets() []instructionSet { return []instructionSet{{"NEON", &neonFloat32, &neonFloat64}} }
