package cores

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestReservedProcessorIsNotForComputing(t *testing.T) {
	before, threads := Processors(), Threads()
	ReserveProcessor()
	ReserveProcessor()
	assert.Equal(t, []int{before + 1, before, threads}, []int{runtime.GOMAXPROCS(0), Processors(), Threads()})
}

func TestProcessesOfANodeShareItsThreads(t *testing.T) {
	defer SetShare(0)
	ShareMachine(1 << 20)
	assert.Equal(t, 1, Threads())
	ShareMachine(1)
	assert.Equal(t, min(Processors(), runtime.NumCPU()), Threads())
}
