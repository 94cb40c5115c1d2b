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

func TestBindingDoesNotHideTheCpuset(t *testing.T) {
	unbound := Unbound()
	assert.GreaterOrEqual(t, unbound, runtime.NumCPU())
	for _, node := range Find() {
		assert.NoError(t, Bound(node[0], func() error {
			assert.Equal(t, unbound, Unbound())
			return nil
		}))
	}
}
