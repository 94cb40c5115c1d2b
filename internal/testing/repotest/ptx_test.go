package repotest

import (
	"io/fs"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A driver refuses PTX for a later GPU or instruction set than its own.
func TestAllKernelsLoadOnTheOldestSupportedGPU(t *testing.T) {
	directive, files := regexp.MustCompile(`(?m)^\.(version|target) .*\w`), 0
	require.NoError(t, filepath.WalkDir(root(t), func(path string, _ fs.DirEntry, err error) error {
		if filepath.Ext(path) == ".ptx" {
			files++
			assert.Equal(t, []string{".version 7.7", ".target sm_70"}, directive.FindAllString(read(t, path), -1), path)
		}
		return err
	}))
	assert.NotZero(t, files)
}
