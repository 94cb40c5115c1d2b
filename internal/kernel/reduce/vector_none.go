//go:build purego || !(amd64 || arm64)

package reduce

const vectorSet = ""

func vectorsSupported() bool { return false }

var vectorLoops vectorTable
