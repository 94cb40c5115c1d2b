package main

import (
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/internal/testing/launch"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

func TestMain(m *testing.M) { launch.Main(m, main) }

func TestFourTrainersOfTwoRanks(t *testing.T) {
	output, err := launch.Job(t, 8, "-rounds", "6")
	require.NoError(t, err, output)
	assert.Contains(t, output, "adopts a model")
	assert.NotContains(t, output, "sits out")
	assert.Contains(t, output, "4 of 4 trainers finished")
	assert.GreaterOrEqual(t, launch.Accuracy(t, output), 0.72)
}

func TestOthersFinishWhenRankZeroIsKilled(t *testing.T) {
	testkit.SkipUnlessSlow(t)
	cmd := exec.CommandContext(testkit.Context(t), "go", strings.Fields("run ../../cmd/lbcomm run -n 6 --keep-going . -kill 0")...)
	var complaints strings.Builder
	cmd.Stderr, cmd.WaitDelay = &complaints, time.Second
	stdout, err := cmd.Output()
	output := string(stdout)
	assert.Error(t, err, "the launcher reports the death")
	assert.Contains(t, complaints.String(), "rank 0")
	assert.NotContains(t, complaints.String(), "ltfb: ")
	assert.Equal(t, 5, strings.Count(output, "sits out"), "one of three trainers, until the death")
	assert.Contains(t, output, "trainer 0 has lost a rank")
	assert.Contains(t, output, "2 of 3 trainers finished")
	assert.GreaterOrEqual(t, launch.Accuracy(t, output), 0.75)
}

func TestOtherStrategies(t *testing.T) {
	for _, strategy := range testkit.Cases([]string{"truncation"}, "evolution") {
		output, err := launch.Job(t, 3, "-rounds", "4", "-strategy", strategy)
		require.NoError(t, err, output)
		assert.Contains(t, output, "adopts a model")
		assert.NotContains(t, output, "keeps its model against", "as it would in a pair")
		assert.GreaterOrEqual(t, launch.Accuracy(t, output), 0.7)
	}
}

func TestUnknownStrategy(t *testing.T) {
	output, err := launch.Alone(t, "-strategy", "best")
	assert.Error(t, err)
	assert.Contains(t, output, "-strategy: want evolution or pairwise or truncation")
}

func TestVictimOutsideTheJob(t *testing.T) {
	output, err := launch.Alone(t, "-kill", "1")
	assert.Error(t, err)
	assert.Contains(t, output, "-kill 1: the ranks are 0 to 0")
}
