//go:build !purego

package reduce

import "github.com/lbcomm/lbcomm/internal/elem"

const vectorSet = "NEON"

// Every arm64 processor has NEON.
func vectorsSupported() bool { return true }

var vectorLoops = vectorTable{
	elem.Float32:    sumLoops(sumFloat32, avgFloat32),
	elem.Float64:    sumLoops(sumFloat64, avgFloat64),
	elem.Complex64:  sumLoops(sumFloat32, avgFloat32),
	elem.Complex128: sumLoops(sumFloat64, avgFloat64),
}

func sumLoops(sum, average vectorLoop) (loops [elem.NumOps][numForms]vectorLoop) {
	for form := range Form(numForms) {
		loops[elem.Sum][form], loops[elem.Avg][form] = sum, average
		if form&PartialOut != 0 {
			loops[elem.Avg][form] = sum
		}
	}
	return loops
}

//go:noescape
func sumFloat32(out, a, b *byte, steps, ranks int)

//go:noescape
func sumFloat64(out, a, b *byte, steps, ranks int)

//go:noescape
func avgFloat32(out, a, b *byte, steps, ranks int)

//go:noescape
func avgFloat64(out, a, b *byte, steps, ranks int)
