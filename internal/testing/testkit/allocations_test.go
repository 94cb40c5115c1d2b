package testkit

import (
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
)

const here = "github.com/lbcomm/lbcomm/internal/testing/testkit."

var (
	keptTiny  *[2]byte
	keptBytes []byte
)

func allocateTiny()  { keptTiny = new([2]byte) }
func allocateBytes() { keptBytes = make([]byte, 100) }

func TestAllocatorsNamesWhatAllocatesInEveryCall(t *testing.T) {
	for range 2 { // the second time, the profile holds the first
		assert.Equal(t, []string{here + "allocateBytes", here + "allocateTiny"}, Allocators(64, func() {
			allocateTiny()
			allocateBytes()
		}))
		assert.Empty(t, Allocators(64, func() {}))
	}
}

func TestAllocatorsLeavesOutTheOccasional(t *testing.T) {
	call := 0
	assert.Empty(t, Allocators(64, func() {
		call++
		if call%8 == 0 {
			allocateBytes()
		}
	}))
}

func TestAllocatorsLeavesOutOtherGoroutines(t *testing.T) {
	turn := make(chan struct{})
	var other sync.WaitGroup
	defer other.Wait()
	defer close(turn)
	other.Go(func() {
		for range turn {
			allocateBytes()
		}
	})
	assert.Empty(t, Allocators(64, func() { turn <- struct{}{} }))
}
