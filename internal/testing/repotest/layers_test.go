package repotest

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

// layers lists the module from top to bottom. A package belongs to the longest entry
// that it lies under, and may import its own layer and those below.
var layers = [][]string{
	{"cmd", "examples", "internal/testing"},
	{"trainer"},
	{"lbcomm"},
	{"engine/cuda", "engine/nccl", "engine/mpi"},
	{"matrix"},
	{"grid"},
	{"engine"},
	{"internal/dist"},
	{"internal/gpu/runtime", "internal/gpu/nccl"},
	{"internal/gpu/route"},
	{"internal/gpu", "internal/mpi"},
	{"internal/device"},
	{"internal/comm"},
	{"internal/config"},
	{"internal/core/progress"},
	{"internal/backend"},
	{"internal/core/link", "internal/core/watch", "internal/core/meter"},
	{"internal/bootstrap", "internal/core/schedule"},
	{"internal/call"},
	{"internal/kernel"},
	{"async", "stats"},
	{"internal", "internal/core/meter/trace"},
}

// apart are packages of one layer that must not know each other.
var apart = []string{"internal/core/link", "internal/core/watch", "internal/core/meter"}

// optIn are the back ends that a program gets only by importing them.
var optIn = []string{"engine/cuda", "engine/nccl", "engine/mpi", "internal/gpu", "internal/mpi"}

// outsiders are written as a user's own code could be.
var outsiders = []string{"examples", "trainer/kfac", "trainer/ltfb", "trainer/pipeline"}

func under(pkg, dir string) bool { return pkg == dir || strings.HasPrefix(pkg, dir+"/") }

func underAny(pkg string, dirs []string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return under(pkg, dir) })
}

func placeOf(pkg string) (layer int, entry string) {
	layer = -1
	for i, dirs := range layers {
		for _, dir := range dirs {
			if under(pkg, dir) && len(dir) > len(entry) {
				layer, entry = i, dir
			}
		}
	}
	return layer, entry
}

func TestImportsPointDown(t *testing.T) {
	listing := run(t, root(t), nil, "go", "list", "-e", "-tags", "mpi", "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./...")
	for line := range strings.Lines(listing) {
		fields := strings.Fields(line)
		pkg := strings.TrimPrefix(fields[0], module+"/")
		if under(pkg, "build") { // scratch work
			continue
		}
		layer, entry := placeOf(pkg)
		assert.GreaterOrEqual(t, layer, 0, "%s is in no layer", pkg)
		for _, path := range fields[1:] {
			imported, ours := strings.CutPrefix(path, module+"/")
			if !ours {
				continue
			}
			otherLayer, otherEntry := placeOf(imported)
			assert.LessOrEqual(t, layer, otherLayer, "%s imports %s, which is above it", pkg, imported)
			if slices.Contains(apart, entry) && slices.Contains(apart, otherEntry) {
				assert.Equal(t, entry, otherEntry, "%s imports %s", pkg, imported)
			}
			if layer > 0 && !underAny(pkg, optIn) {
				assert.False(t, underAny(imported, optIn), "%s imports the back end %s", pkg, imported)
			}
			if !under(pkg, "internal/testing") {
				assert.False(t, under(imported, "internal/testing"), "%s imports the test support %s", pkg, imported)
			}
			if underAny(pkg, outsiders) && !under(imported, "examples") {
				assert.NotContains(t, imported, "internal", "%s must use the public API alone", pkg)
			}
		}
	}
}
