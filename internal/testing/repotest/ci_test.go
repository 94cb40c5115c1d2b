package repotest

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

func TestChecksFailWhereThereIsNothingToCheck(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip(".ci/run is for Linux")
	}
	dir := t.TempDir()
	script := filepath.Join(dir, ".ci", "run")
	require.NoError(t, os.Mkdir(filepath.Dir(script), 0o777))
	require.NoError(t, os.WriteFile(script, []byte(read(t, filepath.Join(root(t), ".ci", "run"))), 0o666))
	for _, step := range []string{"tidy", "lint", "python", "generated"} {
		cmd := exec.CommandContext(testkit.Context(t), "bash", script, step)
		cmd.Env = append(os.Environ(), "GIT_CEILING_DIRECTORIES="+filepath.Dir(dir))
		output, err := cmd.CombinedOutput()
		assert.Error(t, err, "%s", output)
		assert.NotContains(t, string(output), "passed")
	}
}
