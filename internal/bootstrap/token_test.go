//go:build unix

package bootstrap

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/lbcomm/lbcomm/internal/fault"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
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

func TestUnusableTokenFileIsExplained(t *testing.T) {
	for text, spoil := range map[string]func(path string) error{
		"$HOME": func(string) error { return os.Unsetenv("HOME") },
		"not a directory": func(path string) error {
			dir := filepath.Dir(path)
			return errors.Join(os.Remove(dir), os.WriteFile(dir, nil, 0o600))
		},
		"is empty":           func(path string) error { return os.WriteFile(path, []byte("\n"), 0o600) },
		"not a regular file": func(path string) error { return unix.Mkfifo(path, 0o600) },
	} {
		t.Setenv("HOME", t.TempDir())
		t.Setenv("XDG_CONFIG_HOME", "")
		dir, err := os.UserConfigDir()
		require.NoError(t, err)
		require.NoError(t, os.MkdirAll(filepath.Join(dir, "lbcomm"), 0o700))
		require.NoError(t, spoil(filepath.Join(dir, "lbcomm", "token")))

		ranks := ranksOf(t, 2)[1:]
		ranks[0].Token = ""
		_, errs := tryJoin(testkit.Context(t), t, ranks)
		requireFailure(t, errs, fault.Invalid, []int{1}, text)
		assert.ErrorContains(t, errs[0], "set LBCOMM_TOKEN")
	}
}
