package main

import (
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/examples/internal/ops"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
	"github.com/lbcomm/lbcomm/trainer/checkpoint"
)

// askPyTorch trains on eight ranks, and saves before the last step. It returns a job in which
// testdata/reference.py takes that step, and what to check afterwards.
func askPyTorch[F ops.Float](t *testing.T, tolerance float64) (path string, check func()) {
	const steps = 4
	l := layout{data: 2, stages: 2, tensor: 2, shard: true}
	cfg := tiny(l, steps)
	cfg.checkpoint = t.TempDir()
	theirs := t.TempDir()
	job := map[string]any{"checkpoint": cfg.checkpoint, "result": theirs}
	var loss, norm float64
	require.NoError(t, withSessions(t, l.ranks(), cfg, func(ctx context.Context, s *session[F]) error {
		assert.NoError(t, stepTo(ctx, s, steps-1))
		assert.NoError(t, s.save(ctx))
		result, err := s.step(ctx)
		assert.NoError(t, err)
		myLoss, err := s.meanLoss(ctx, s.training)
		if s.world.Rank() == 0 {
			var sequences [][]int32
			for i := range s.batch {
				sequences = append(sequences, s.corpus.Train[s.start(steps-1, i):][:s.context+1])
			}
			job["sequences"], job["rate"], loss, norm = sequences, s.rateAt(steps-1), myLoss, result.Norm
		}
		return err
	}))
	require.Greater(t, norm, float64(maxNorm), "the step should be clipped")

	path = filepath.Join(t.TempDir(), "job.json")
	text, err := json.Marshal(job)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(path, text, 0o600))
	return path, func() {
		// One more step from what PyTorch has saved shows that its moments are ours too.
		for _, total := range []int{steps, steps + 1} {
			cfg := tiny(layout{data: 1, stages: 1, tensor: 2}, total)
			want := finish[F](t, 2, cfg)
			cfg.checkpoint = theirs
			got := finish[F](t, 2, cfg)
			assert.Equal(t, steps, got.resumed)
			assertAlike(t, want, got, tolerance)
		}
		require.NoError(t, withSessions(t, 1, tiny(serial, 0), func(ctx context.Context, s *session[F]) error {
			var theirLoss, theirNorm float64
			err := checkpoint.Load(ctx, s.world, theirs, checkpoint.State{"loss": &theirLoss, "norm": &theirNorm})
			assert.InDelta(t, theirLoss, loss, tolerance)
			assert.InDelta(t, theirNorm, norm, tolerance)
			return err
		}))
	}
}

func TestPyTorchTakesTheSameStep(t *testing.T) {
	python := os.Getenv("LBCOMM_TEST_PYTHON")
	if python == "" {
		t.Skip("needs PyTorch and safetensors: set LBCOMM_TEST_PYTHON")
	}
	t.Parallel()
	single, checkSingle := askPyTorch[float32](t, 1e-5)
	double, checkDouble := askPyTorch[float64](t, 1e-10)
	output, err := exec.CommandContext(testkit.Context(t), python, "testdata/reference.py", single, double).CombinedOutput()
	require.NoError(t, err, "%s", output)
	checkSingle()
	checkDouble()
}
