// Package cudaemu compiles CUDA source for the processor, so that the fake GPU can run a
// kernel's own code instead of a twin. It knows one-dimensional launches of whole warps and
// __shfl_xor_sync, but neither shared memory nor barriers.
package cudaemu

import (
	_ "embed"
	"encoding/binary"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/internal/gpu/driver"
	"github.com/lbcomm/lbcomm/internal/gpu/dynlib"
	"github.com/lbcomm/lbcomm/internal/testing/fakegpu"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

//go:embed prelude.inc
var prelude string

var (
	entry = regexp.MustCompile(`\.entry (\w+)\(([^)]*)\)`)
	param = regexp.MustCompile(`\.param \.[a-z](32|64) `)
)

// Kernels returns the kernels of a .cu file, whose names and parameters it takes from the .ptx
// file beside it. It skips the test where they cannot be compiled or loaded.
func Kernels(t testing.TB, source string) map[string]fakegpu.Kernel {
	if _, err := exec.LookPath("g++"); err != nil || runtime.GOOS != "linux" {
		t.Skip("emulating CUDA needs Linux and g++")
	}
	ptx, err := os.ReadFile(strings.TrimSuffix(source, ".cu") + ".ptx")
	require.NoError(t, err)
	entries := entry.FindAllStringSubmatch(string(ptx), -1)

	program := fmt.Sprintf("%s#include %q\n", prelude, source)
	for _, e := range entries {
		program += fmt.Sprintf("EXPORT(%s)\n", e[1])
	}
	path := filepath.Join(t.TempDir(), "kernels.so")
	compile := exec.CommandContext(testkit.Context(t), "g++", "-std=c++17", "-shared", "-fPIC", "-o", path, "-x", "c++", "-")
	compile.Stdin = strings.NewReader(program)
	output, err := compile.CombinedOutput()
	require.NoError(t, err, "%s", output)
	library, err := dynlib.Open(path)
	require.NoError(t, err)

	kernels := map[string]fakegpu.Kernel{}
	for _, e := range entries {
		var sizes []int
		for _, p := range param.FindAllStringSubmatch(e[2], -1) {
			bits, _ := strconv.Atoi(p[1])
			sizes = append(sizes, bits/8)
		}
		kernels[e[1]] = newKernel(library.Lookup("launch_"+e[1]), sizes, library.Lookup("pointers_"+e[1]).Call())
	}
	return kernels
}

// newKernel gives launch each parameter in eight bytes. pointers has a bit for each one
// that is a device address, and so must be translated.
func newKernel(launch dynlib.Func, sizes []int, pointers int32) fakegpu.Kernel {
	return fakegpu.Kernel{ParamSizes: sizes, Run: func(memory fakegpu.Memory, g driver.Geometry, params []byte) {
		args, offset := make([]uint64, len(sizes)), 0
		for i, size := range sizes {
			offset += -offset & (size - 1)
			var word [8]byte
			offset += copy(word[:size], params[offset:])
			args[i] = binary.NativeEndian.Uint64(word[:])
			if pointers>>i&1 != 0 && args[i] != 0 {
				args[i] = uint64(uintptr(unsafe.Pointer(&memory(driver.Ptr(args[i]), 1)[0])))
			}
		}
		launch.Call(uintptr(unsafe.Pointer(&args[0])), uintptr(g.Grid[0]), uintptr(g.Block[0]))
	}}
}
