package reduce

import (
	"unsafe"

	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/kernel/race"
)

// vectorLoop is an assembly function for one type, operator and form. Each of
// its steps combines stepBytes of plain elements.
type vectorLoop func(out, a, b *byte, steps, ranks int)

type vectorTable [elem.NumTypes][elem.NumOps][numForms]vectorLoop

const (
	stepBytes = 32
	// maxSteps bounds a stay in assembly, which the scheduler and the collector
	// cannot interrupt, to some microseconds.
	maxSteps = 2048
)

// runVector combines up to n elements and returns how many. Its prologue is
// where a long Combine can be preempted.
//
//go:noinline
func (f *formKernel) runVector(out, a, b *byte, n, ranks int) int {
	steps := min(n>>f.stepLength, maxSteps)
	n = steps << f.stepLength
	if race.Enabled {
		race.Read(unsafe.Slice(a, n<<f.a))
		race.Read(unsafe.Slice(b, n<<f.b))
		race.Write(unsafe.Slice(out, n<<f.out))
	}
	f.vector(out, a, b, steps, ranks)
	return n
}
