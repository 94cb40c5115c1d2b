package shm

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestCrossingFollowsMostOfItsLooks(t *testing.T) {
	var c distance
	for _, phase := range []struct {
		looks         string // d is distant
		throughMemory bool
	}{
		{"..d..d...", false}, {"ddd", true}, {"dddddd", true}, {"d.d.d.d.", true}, {"...", false}, {"....dd", false},
	} {
		for _, look := range phase.looks {
			c.observe(look == 'd')
		}
		require.Equal(t, phase.throughMemory, c.route(minStreamed) == throughMemory, phase.looks)
	}
}

func TestEitherRouteCopiesThePayload(t *testing.T) {
	payload := make([]byte, 3*minStreamed+5)
	_, _ = rand.NewChaCha8([32]byte{}).Read(payload)
	for r := range numRoutes {
		for _, size := range []int{minStreamed - 1, minStreamed, len(payload)} {
			slot := make([]byte, len(payload))
			r.copy(slot, payload[:size])
			require.Equal(t, payload[:size], slot[:size])
		}
	}
}

func TestZeroCopyNeedsANearReaderAndNoProbeDue(t *testing.T) {
	far := distance{score: maxScore}
	require.False(t, far.admitsZeroCopy(minStreamed))
	require.True(t, far.admitsZeroCopy(minStreamed-1))

	var near distance
	require.True(t, near.admitsZeroCopy(probeEvery))
	require.False(t, near.admitsZeroCopy(minStreamed))
	require.True(t, near.staged(minStreamed))
	require.False(t, near.staged(minStreamed))
	require.True(t, near.admitsZeroCopy(minStreamed))
}
