package shm

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine/internal/transport"
)

func TestPoolGoesBackToAFewSlotsAfterABurst(t *testing.T) {
	p, f := newPool(new(slots)), &transport.Frame{Payload: make([]byte, 1500)}
	stage := func() int {
		f.Content++
		return p.stage(f)
	}
	var burst []int
	for range 7 * linkSlots {
		burst = append(burst, stage())
	}
	for _, slot := range burst {
		p.release(slot)
	}
	inTurn := make(map[int]bool)
	for range 1000 {
		slot := stage()
		inTurn[slot] = true
		p.release(slot)
	}
	require.Len(t, inTurn, warmSlots)
}
