//go:build purego || !(amd64 || arm64)

package gemm

func vectorSets() []instructionSet { return nil }
