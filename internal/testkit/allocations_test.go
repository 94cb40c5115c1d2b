package testkit

import (
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
)

const here = "github.com/lbcomm/lbcomm/internal/testkit."

var (
	keptByte  *byte
	keptBytes []byte
)

func allocateByte()  { keptByte = new(byte) }
func allocateBytes() { keptBytes = make([]byte, 100) }

func TestAllocatorsNamesWhatAllocatesInEveryCall(t *testing.T) {
	for range 2 { // the second time, the profile holds the first
		assert.Equal(t, []string{here + "allocateByte", here + "allocateBytes"}, Allocators(64, func() {
			allocateByte()
			allocateBytes()
		}))
		assert.Empty(t, Allocators(64, func() {}))
	}
}

func TestAllocatorsLeavesOutTheOccasional(t *testing.T) {
	call := 0
	assert.Empty(t, Allocators(64, func() {
		if call++; call%8 == 0 {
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
