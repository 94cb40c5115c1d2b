package repotest

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

// layers lists the module from top to bottom. A package belongs to the longest
// entry that it lies under.
var layers = [][]string{
	{"cmd", "examples"},
	{"trainer"},
	{"lbcomm"},
	{"matrix"},
	{"grid"},
	// The suites that test the engine through its public API stand beside the back ends.
	{"engine/cuda", "engine/nccl", "engine/mpi", "engine/internal/conformance", "engine/internal/gpubench", "engine/internal/gputest", "engine/internal/mpipace"},
	{"engine"},
	{"engine/internal"},
	// internal/call names requests and counters, and they stand on internal packages in turn.
	{"async", "stats", "internal"},
}

// optIn are the back ends that a program gets only by importing them.
var optIn = []string{"engine/cuda", "engine/nccl", "engine/mpi"}

func under(pkg, dir string) bool { return pkg == dir || strings.HasPrefix(pkg, dir+"/") }

func layerOf(pkg string) (layer int) {
	layer, longest := -1, 0
	for i, dirs := range layers {
		for _, dir := range dirs {
			if under(pkg, dir) && len(dir) > longest {
				layer, longest = i, len(dir)
			}
		}
	}
	return layer
}

func TestImportsPointDown(t *testing.T) {
	listing := run(t, root(t), nil, "go", "list", "-e", "-tags", "mpi", "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./...")
	for line := range strings.Lines(listing) {
		fields := strings.Fields(line)
		pkg := strings.TrimPrefix(fields[0], module+"/")
		if under(pkg, "build") || under(pkg, "examples/internal/launch") { // scratch work, and the examples' test helper
			continue
		}
		assert.GreaterOrEqual(t, layerOf(pkg), 0, "%s is in no layer", pkg)
		for _, path := range fields[1:] {
			imported, ours := strings.CutPrefix(path, module+"/")
			if !ours {
				continue
			}
			assert.LessOrEqual(t, layerOf(pkg), layerOf(imported), "%s imports %s, which is above it", pkg, imported)
			if layerOf(pkg) > 0 && layerOf(pkg) < layerOf(optIn[0]) {
				assert.False(t, slices.Contains(optIn, imported), "%s imports the back end %s", pkg, imported)
			}
			if under(pkg, "examples") && !under(imported, "examples") {
				assert.NotContains(t, imported, "internal", "%s must use the public API alone", pkg)
			}
		}
	}
}
