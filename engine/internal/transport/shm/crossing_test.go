package shm

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestCrossingTurnsOnlyOnLooksInARow(t *testing.T) {
	var c crossing
	for i, look := range []struct{ distant, throughMemory bool }{
		{true, false}, {true, false}, {false, false},
		{true, false}, {true, false}, {true, true},
		{false, true}, {true, true},
		{false, true}, {false, true}, {false, false},
	} {
		c.observe(look.distant)
		require.Equal(t, look.throughMemory, c.throughMemory, "look %d", i)
	}
}

func TestCrossingStagesThePayloadByEitherRoute(t *testing.T) {
	payload := make([]byte, 3*minStreamed+5)
	_, _ = rand.NewChaCha8([32]byte{}).Read(payload)
	for _, c := range []crossing{{}, {throughMemory: true}, {unprobed: probeEvery}, {throughMemory: true, unprobed: probeEvery}} {
		for _, size := range []int{minStreamed - 1, minStreamed, len(payload)} {
			slot := make([]byte, len(payload))
			c.stage(slot, payload[:size])
			require.Equal(t, payload[:size], slot[:size])
		}
	}
}

func TestCrossingLendsOnlyBetweenNearCoresAndLooks(t *testing.T) {
	far := crossing{throughMemory: true}
	require.False(t, far.admitsLoan(minStreamed))
	require.True(t, far.admitsLoan(minStreamed-1))

	var near crossing
	require.True(t, near.admitsLoan(probeEvery))
	require.False(t, near.admitsLoan(minStreamed))
	near.observe(false)
	require.True(t, near.admitsLoan(minStreamed))
}
