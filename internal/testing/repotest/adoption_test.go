package repotest

import (
	"debug/elf"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

// TestAdoption does what a new user does, with the last commit and a module cache
// that has never seen it. The dependencies come from the cache that is in use.
func TestAdoption(t *testing.T) {
	testkit.SkipUnlessSlow(t)
	const version = "v0.0.1"
	run(t, root(t), nil, "go", "mod", "download")
	downloads := "file://" + filepath.ToSlash(strings.TrimSpace(run(t, root(t), nil, "go", "env", "GOMODCACHE"))) + "/cache/download"
	repository, cache := t.TempDir(), t.TempDir()
	run(t, repository, nil, "git", "init", "--quiet", "--bare")
	run(t, repository, nil, "git", "fetch", "--quiet", "--update-shallow", root(t), "HEAD:refs/tags/"+version)
	common := []string{"GOMODCACHE=" + cache, "GOFLAGS=-modcacherw -trimpath", "GOSUMDB=off", "CGO_ENABLED=0"}

	adopt := func(t *testing.T, env ...string) {
		dir := saveReadmeProgram(t)
		env = slices.Concat(common, env, []string{"GOBIN=" + dir})
		run(t, dir, env, "go", "mod", "init", "demo")
		run(t, dir, env, "go", "get", module+"/lbcomm@"+version)
		run(t, dir, env, "go", "install", module+"/cmd/lbcomm@"+version)
		tool := filepath.Join(dir, executable("lbcomm"))
		require.Contains(t, run(t, dir, env, tool, "--version"), version)
		checkReadmeOutput(t, run(t, dir, env, tool, "run", "-n", "4", "."))

		if runtime.GOOS == "linux" {
			run(t, dir, env, "go", "build")
			binary, err := elf.Open(filepath.Join(dir, "demo"))
			require.NoError(t, err)
			defer binary.Close()
			require.Nil(t, binary.Section(".interp"), "the program is linked dynamically")
		}
	}
	t.Run("git", func(t *testing.T) {
		adopt(t, "GOPROXY="+downloads, "GONOPROXY="+module, "GIT_ALLOW_PROTOCOL=file", "GIT_CONFIG_COUNT=1",
			"GIT_CONFIG_KEY_0=url.file://"+filepath.ToSlash(repository)+".insteadOf", "GIT_CONFIG_VALUE_0=https://"+module)
	})
	t.Run("zip", func(t *testing.T) {
		// What the first cache downloaded is a proxy that serves the module's zip.
		adopt(t, "GOMODCACHE="+t.TempDir(), "GOPROXY=file://"+filepath.ToSlash(cache)+"/cache/download,"+downloads, "GOVCS=*:off")
	})
}
