// Package launch lets an example's test run the command that its users type.
package launch

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/internal/testing/procs"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

// example is the main function that Main was given, if the test binary stands in for the example.
var example *procs.Program

// Main is an example's TestMain. Building the example and the launcher takes longer than
// running them, so with it Job and Alone start the test binary instead, which calls main.
// They still run the users' command in a slow run, and under the race detector.
func Main(m *testing.M, main func()) {
	program := procs.Define("main", func(context.Context, []string) error {
		main()
		return nil
	})
	procs.Serve()
	if !testkit.Slow() && !testkit.Race {
		example = &program
	}
	testkit.Main(m)
}

// Job runs the example in the current folder under lbcomm run, and returns what it printed.
func Job(t *testing.T, ranks int, args ...string) (string, error) {
	if example != nil {
		return runSelf(t, ranks, args)
	}
	dir, err := os.Getwd()
	require.NoError(t, err)
	return goRun(t, append([]string{"./cmd/lbcomm", "run", "-n", strconv.Itoa(ranks), "./examples/" + filepath.Base(dir)}, args...))
}

// Alone runs the example in the current folder without a launcher.
func Alone(t *testing.T, args ...string) (string, error) {
	if example != nil {
		return runSelf(t, 1, args)
	}
	dir, err := os.Getwd()
	require.NoError(t, err)
	return goRun(t, append([]string{dir}, args...))
}

// runSelf puts rank 0's output last, since it ends with the job's result.
func runSelf(t *testing.T, ranks int, args []string) (string, error) {
	job := procs.Start(t, procs.Spec{Program: *example, Size: ranks, Args: args})
	err := job.Wait(testkit.Context(t))
	var output strings.Builder
	for _, rank := range slices.Backward(job) {
		output.WriteString(rank.Output())
	}
	return output.String(), err
}

func goRun(t *testing.T, args []string) (string, error) {
	cmd := exec.CommandContext(testkit.Context(t), "go", append([]string{"run"}, args...)...)
	cmd.Dir = filepath.Join("..", "..")
	cmd.WaitDelay = time.Second
	output, err := cmd.CombinedOutput()
	return string(output), err
}

// Accuracy returns the figure on the last line of an example's output.
func Accuracy(t *testing.T, output string) float64 {
	match := regexp.MustCompile(`\ntest accuracy (\d\.\d{4})\n$`).FindStringSubmatch(output)
	require.NotNil(t, match, "the last line should give the test accuracy:\n%s", output)
	accuracy, err := strconv.ParseFloat(match[1], 64)
	require.NoError(t, err)
	return accuracy
}
