package main

import (
	"image/png"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/internal/testing/launch"
)

func accuracy(t *testing.T, output, line string) float64 {
	match := regexp.MustCompile(regexp.QuoteMeta(line) + `.* test accuracy (\S+)`).FindStringSubmatch(output)
	require.NotNil(t, match, "no line %q in:\n%s", line, output)
	x, err := strconv.ParseFloat(match[1], 64)
	require.NoError(t, err)
	return x
}

func TestCommandTrainsAndPlots(t *testing.T) {
	path := filepath.Join(t.TempDir(), "loss.png")
	output, err := launch.Job(t, 2, "-async", "-kfac-steps", "40", "-sgd-steps", "40", "-plot", path)
	require.NoError(t, err, output)
	sgd := accuracy(t, output, "SGD   on 2+0 ranks")
	assert.Greater(t, sgd, 0.7)
	assert.Greater(t, accuracy(t, output, "K-FAC on 1+1 ranks"), sgd)

	file, err := os.Open(path)
	require.NoError(t, err)
	defer file.Close()
	_, err = png.Decode(file)
	assert.NoError(t, err)
}

func TestTwoModelsOnUnequalSides(t *testing.T) {
	output, err := launch.Job(t, 3, "-primary", "2", "-two-models", "-topology-aware", "-kfac-steps", "30", "-sgd-steps", "1", "-plot", "")
	require.NoError(t, err, output)
	assert.Greater(t, accuracy(t, output, "K-FAC on 2+1 ranks"), 0.7)
}

func TestBadPlotFileIsNamed(t *testing.T) {
	for _, path := range []string{"loss.doc", filepath.Join("absent", "loss.png")} {
		_, err := newCanvas(path)
		assert.ErrorContains(t, err, path)
	}
}
