//go:build unix

package bootstrap

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine/internal/fault"
	"github.com/lbcomm/lbcomm/internal/testkit"
)

func TestRanksWithoutATokenShareTheUsersFile(t *testing.T) {
	t.Setenv("HOME", t.TempDir())
	t.Setenv("XDG_CONFIG_HOME", "")
	ranks := ranksOf(t, 16)
	for i := range ranks {
		ranks[i].Token = ""
	}
	jobs := join(t, ranks) // all race to make the file

	dir, err := os.UserConfigDir()
	require.NoError(t, err)
	files, err := filepath.Glob(filepath.Join(dir, "lbcomm", "*"))
	require.NoError(t, err)
	require.Len(t, files, 1)
	info, err := os.Stat(files[0])
	require.NoError(t, err)
	assert.Equal(t, os.FileMode(0o600), info.Mode())
	assert.GreaterOrEqual(t, len(jobs[0].options.Token), 26)

	require.NoError(t, os.Chmod(files[0], 0o644))
	_, errs := tryJoin(testkit.Context(t), t, ranks[:1])
	requireFailure(t, errs, fault.Invalid, []int{0}, "has mode 0644")
}
