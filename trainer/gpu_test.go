package trainer_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine/cuda"
	"github.com/lbcomm/lbcomm/matrix"
)

func TestWeightedMeanOnAGPU(t *testing.T) {
	gpu, err := cuda.Open(0)
	if errors.Is(err, cuda.ErrUnavailable) {
		t.Skip("needs a GPU:", err)
	}
	require.NoError(t, err)
	defer func() { assert.NoError(t, gpu.Close()) }()
	newStream := func(t *testing.T) matrix.Stream {
		stream, err := gpu.NewStream()
		require.NoError(t, err)
		return stream
	}
	for _, cfg := range configs {
		t.Run(fmt.Sprintf("%+v", cfg), func(t *testing.T) { checkWeightedMean(t, newStream, cfg) })
	}
}
