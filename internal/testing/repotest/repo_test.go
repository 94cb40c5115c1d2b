package repotest

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

const module = "github.com/lbcomm/lbcomm"

func TestMain(m *testing.M) { testkit.Main(m) }

func root(t *testing.T) string {
	dir, err := filepath.Abs("../../..")
	require.NoError(t, err)
	return dir
}

func read(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}

// run returns what a command, which must succeed, prints to standard output.
func run(t *testing.T, dir string, env []string, name string, args ...string) string {
	// A build with a cold cache takes longer than any test of the library.
	ctx, cancel := context.WithTimeout(t.Context(), 4*testkit.Deadline)
	defer cancel()
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), env...)
	cmd.Stderr = t.Output()
	out, err := cmd.Output()
	require.NoError(t, err, "%s %v", name, args)
	return string(out)
}
