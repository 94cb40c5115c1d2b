package main

import (
	"context"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/examples/internal/fashion"
	"github.com/lbcomm/lbcomm/internal/testing/launch"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

// trainOn returns each rank's weights after some epochs in float64, and what rank 0 has
// reported. An epoch has four batches of 32, which three ranks share unevenly, and one of
// 2, which leaves the third rank without a sample.
func trainOn(t *testing.T, ranks, epochs int) (weights [][]float64, report string) {
	set, _, err := fashion.Load("")
	require.NoError(t, err)
	weights, reports := make([][]float64, ranks), make([]strings.Builder, ranks)
	require.NoError(t, engine.RunLocal(testkit.Context(t), ranks, engine.Config{}, func(ctx context.Context, c *engine.Comm) error {
		net, err := newModel[float64](int64(c.Rank()), 0.003)
		if err != nil {
			return err
		}
		defer net.close()
		if err := train(ctx, c, net, set.Slice(0, 130), epochs, 32, &reports[c.Rank()]); err != nil {
			return err
		}
		views, err := net.weights()
		for _, view := range views {
			data, _ := view.Raw()
			weights[c.Rank()] = append(weights[c.Rank()], data...)
		}
		return err
	}))
	return weights, reports[0].String()
}

func TestThreeRanksMatchOne(t *testing.T) {
	start, _ := trainOn(t, 1, 0)
	one, want := trainOn(t, 1, 4)
	three, got := trainOn(t, 3, 4)
	assert.Greater(t, distance(start[0], one[0]), 0.01, "the weights should have moved")
	assert.Less(t, distance(one[0], three[0]), 1e-9)
	t.Log("the weights differ by at most", distance(one[0], three[0]))
	assert.Zero(t, distance(three[0], three[1]))
	assert.Zero(t, distance(three[0], three[2]))
	assert.Equal(t, want, got)
}

// distance returns the largest difference between two elements, or NaN if there is one.
func distance(a, b []float64) (largest float64) {
	for i := range a {
		largest = max(largest, a[i]-b[i], b[i]-a[i])
	}
	return largest
}

func TestThreeProcessesLearn(t *testing.T) {
	testkit.SkipUnlessSlow(t)
	ctx, tool := testkit.Context(t), filepath.Join(t.TempDir(), "lbcomm")
	output, err := exec.CommandContext(ctx, "go", "build", "-C", "../..", "-o", tool, "./cmd/lbcomm").CombinedOutput()
	require.NoError(t, err, "%s", output)
	job := exec.CommandContext(ctx, tool, "run", "-n", "3", ".", "-epochs", "2")
	job.WaitDelay = time.Second
	output, err = job.CombinedOutput()
	require.NoError(t, err, "%s", output)
	assert.GreaterOrEqual(t, launch.Accuracy(t, string(output)), 0.7)
}
