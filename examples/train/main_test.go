package main

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine/cuda"
	"github.com/lbcomm/lbcomm/internal/testing/launch"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

func TestMain(m *testing.M) { launch.Main(m, main) }

func TestFourRanksLearn(t *testing.T) {
	output, err := launch.Job(t, 4)
	require.NoError(t, err, output)
	assert.GreaterOrEqual(t, launch.Accuracy(t, output), 0.79)
	assert.Contains(t, output, "2 × 2 ranks")
	for _, name := range []string{"world", "trainer", "inter-trainer"} {
		assert.Regexp(t, `(?m)^`+name+` +[1-9]\d+ +[1-9]\d+ +\d+$`, output)
	}
}

func TestFourRanksLearnTheSameEveryTime(t *testing.T) {
	var args []string
	if !testkit.Slow() {
		args = []string{"-epochs", "1"}
	}
	output, err := launch.Job(t, 4, args...)
	require.NoError(t, err, output)
	again, err := launch.Job(t, 4, args...)
	require.NoError(t, err, again)
	clock := regexp.MustCompile(`trained in .*`)
	assert.Equal(t, clock.ReplaceAllString(output, ""), clock.ReplaceAllString(again, ""))
}

func TestGPU(t *testing.T) {
	output, err := launch.Job(t, 4, "-gpu")
	if err != nil && strings.Contains(output, cuda.ErrUnavailable.Error()) {
		t.Skip("needs a GPU:", cuda.ErrUnavailable)
	}
	require.NoError(t, err, output)
	assert.GreaterOrEqual(t, launch.Accuracy(t, output), 0.79)
}

func TestAlone(t *testing.T) {
	output, err := launch.Alone(t, "-epochs", "3")
	require.NoError(t, err, output)
	assert.GreaterOrEqual(t, launch.Accuracy(t, output), 0.72)
}

func TestOddWorldIsOneTrainer(t *testing.T) {
	output, err := launch.Job(t, 3, "-epochs", "3")
	require.NoError(t, err, output)
	assert.Contains(t, output, "1 × 3 ranks")
	assert.GreaterOrEqual(t, launch.Accuracy(t, output), 0.72)
}

func TestBadInput(t *testing.T) {
	damaged := filepath.Join(t.TempDir(), "train-images-idx3-ubyte")
	require.NoError(t, os.WriteFile(damaged, []byte{0, 0, 8}, 0o600))
	for want, args := range map[string][]string{
		damaged + ": the file is truncated": {"-data", filepath.Dir(damaged)},
		"invalid":                           {"-trainer-size", "3"},
		"want a whole number":               {"-epochs", "2.5"},
		"want a number above 0":             {"-rate", "NaN"},
		`unexpected argument "data"`:        {"data"},
	} {
		output, err := launch.Alone(t, args...)
		assert.Error(t, err)
		assert.Contains(t, output, want)
	}
}
