//go:build !race

package reduce

func reportRead(*byte, int)  {}
func reportWrite(*byte, int) {}
