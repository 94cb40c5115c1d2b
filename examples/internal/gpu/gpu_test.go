package gpu_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/engine/cuda"
	"github.com/lbcomm/lbcomm/examples/internal/fashion"
	"github.com/lbcomm/lbcomm/examples/internal/gpu"
	"github.com/lbcomm/lbcomm/examples/internal/nn"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

func TestTrainsAsOnTheHost(t *testing.T) {
	t.Run("perceptron", func(t *testing.T) { compareWithHost(t, nil) })
	t.Run("convolutions", func(t *testing.T) {
		compareWithHost(t, []nn.Conv{{Window: 5, Stride: 3, Channels: 3}, {Window: 4, Stride: 3, Channels: 4}, {Window: 5, Stride: 1, Channels: 3}})
	})
}

func compareWithHost(t *testing.T, convs []nn.Conv) {
	ctx := testkit.Context(t)
	onHost, onDevice := nn.NewConv(1, convs, 33, 17), nn.NewConv(1, convs, 33, 17)
	world, err := engine.Init(ctx, engine.Config{})
	require.NoError(t, err)
	defer world.Close()
	device, err := gpu.Move(ctx, onDevice, world)
	if errors.Is(err, cuda.ErrUnavailable) {
		t.Skip(err)
	}
	require.NoError(t, err)
	defer device.Close()

	set, _, err := fashion.Load("")
	require.NoError(t, err)
	for _, samples := range []int{7, 300, 300, 1, 64, 64} { // 300 is more than a block
		var scores []nn.Score
		for _, net := range []*nn.Net{onHost, onDevice} {
			net.Forward(set.Slice(0, samples))
			for range net.Backward() {
				continue
			}
			net.Update(0.02)
			score, err := net.Score(ctx)
			require.NoError(t, err)
			scores = append(scores, score)
		}
		assert.Equal(t, samples, scores[1].Samples)
		assert.Equal(t, scores[0].Correct, scores[1].Correct)
		assert.InDelta(t, scores[0].Loss(), scores[1].Loss(), 1e-4)
	}
}
