// Package launch lets an example's test run the command that its users type.
package launch

import (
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

	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

// Job runs the example in the current folder under lbcomm run, and returns what
// it printed. Both are built as users build them, so without the race detector.
func Job(t *testing.T, ranks int, args ...string) (string, error) {
	dir, err := os.Getwd()
	require.NoError(t, err)
	launcher := []string{"./cmd/lbcomm", "run", "-n", strconv.Itoa(ranks)}
	if !testkit.Slow() { // the launcher links a package for every job, and go run keeps its executable
		launcher = []string{"-exec", "go run " + strings.Join(launcher, " ")}
	}
	return goRun(t, slices.Concat(launcher, []string{"./examples/" + filepath.Base(dir)}, args))
}

// Alone runs the example in the current folder without a launcher.
func Alone(t *testing.T, args ...string) (string, error) {
	dir, err := os.Getwd()
	require.NoError(t, err)
	return goRun(t, append([]string{dir}, args...))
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
