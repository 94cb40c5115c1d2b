package main

import (
	"bytes"
	"encoding/csv"
	"image/png"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/internal/testing/launch"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

func TestMain(m *testing.M) { launch.Main(m, main) }

func accuracy(t *testing.T, output, line string) float64 {
	match := regexp.MustCompile(regexp.QuoteMeta(line) + `.* test accuracy (\S+)`).FindStringSubmatch(output)
	require.NotNil(t, match, "no line %q in:\n%s", line, output)
	x, err := strconv.ParseFloat(match[1], 64)
	require.NoError(t, err)
	return x
}

func checkCurves(t *testing.T, path string, steps map[string]int) {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	lines, err := csv.NewReader(bytes.NewReader(text)).ReadAll()
	require.NoError(t, err)
	require.Equal(t, []string{"optimizer", "step", "seconds", "loss"}, lines[0])
	losses := map[string][]float64{}
	for _, line := range lines[1:] {
		loss, err := strconv.ParseFloat(line[3], 64)
		require.NoError(t, err)
		losses[line[0]] = append(losses[line[0]], loss)
		require.Equal(t, strconv.Itoa(len(losses[line[0]])), line[1])
	}
	for name, n := range steps {
		require.Len(t, losses[name], n, name)
		assert.InDelta(t, losses["SGD"][0], losses[name][0], 1e-4, "%s should start from the same weights and batch", name)
		assert.Less(t, losses[name][n-1], losses[name][0]/2, name)
	}
}

func TestCommandTrainsAndPlots(t *testing.T) {
	path := filepath.Join(t.TempDir(), "loss.png")
	output, err := launch.Job(t, 2, "-async", "-kfac-steps", "40", "-sgd-steps", "40", "-adam-steps", "30", "-plot", path)
	require.NoError(t, err, output)
	sgd := accuracy(t, output, "SGD   on 2+0 ranks")
	assert.Greater(t, sgd, 0.7)
	assert.Greater(t, accuracy(t, output, "Adam  on 2+0 ranks"), 0.7)
	assert.Greater(t, accuracy(t, output, "K-FAC on 1+1 ranks"), sgd)
	checkCurves(t, filepath.Join(filepath.Dir(path), "loss.csv"), map[string]int{"K-FAC": 40, "SGD": 40, "Adam": 30})

	file, err := os.Open(path)
	require.NoError(t, err)
	defer file.Close()
	_, err = png.Decode(file)
	assert.NoError(t, err)
}

func TestTwoModelsOnUnequalSides(t *testing.T) {
	output, err := launch.Job(t, 3, "-primary", "2", "-two-models", "-topology-aware", "-kfac-steps", "30", "-sgd-steps", "0", "-adam-steps", "0", "-plot", "")
	require.NoError(t, err, output)
	assert.Greater(t, accuracy(t, output, "K-FAC on 2+1 ranks"), 0.7)
	assert.NotContains(t, output, "SGD", "0 steps should skip it")
}

func TestConvolutionsLearnByEachMethod(t *testing.T) {
	for _, method := range testkit.Cases([]string{"eigen"}, "cholesky") {
		output, err := launch.Alone(t, "-model", "conv", "-method", method, "-kfac-steps", "10", "-sgd-steps", "0", "-adam-steps", "0", "-plot", "")
		require.NoError(t, err, output)
		assert.Greater(t, accuracy(t, output, "K-FAC on 1+0 ranks"), 0.5, method)
	}
}

func TestDivergenceIsReported(t *testing.T) {
	testkit.SkipUnlessSlow(t)
	output, err := launch.Alone(t, "-kfac-steps", "0", "-sgd-rate", "1e6", "-plot", "")
	require.Error(t, err)
	assert.Contains(t, output, "SGD has diverged at step")
}

func TestBadPlotFileIsNamed(t *testing.T) {
	for _, path := range []string{"loss.doc", filepath.Join("absent", "loss.png")} {
		_, err := newCanvas(path)
		assert.ErrorContains(t, err, path)
	}
}
