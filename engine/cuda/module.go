package cuda

import (
	"cmp"
	"strings"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/gpu/driver"
	"github.com/lbcomm/lbcomm/internal/gpu/runtime"
)

// Module is a user's kernels, loaded on a Device.
type Module runtime.Module

// LoadPTX loads the output of "nvcc -ptx".
func (d *Device) LoadPTX(ptx string) (*Module, error) {
	if strings.ContainsRune(strings.TrimRight(ptx, "\x00"), 0) || !strings.Contains(ptx, ".version") {
		return nil, failed("LoadPTX", runtime.Invalid("the text is not PTX; pass the content of a file that nvcc -ptx wrote"))
	}
	m, err := d.internal().LoadModule(ptx)
	return (*Module)(m), failed("LoadPTX", err)
}

// Close waits for the Module's launches, and unloads it. It may be repeated.
func (m *Module) Close() error { return failed("Close", (*runtime.Module)(m).Close()) }

// Kernel is a __global__ function.
type Kernel runtime.Kernel

// Kernel finds a kernel by its name in the PTX, which is mangled unless it was
// declared extern "C".
func (m *Module) Kernel(name string) (*Kernel, error) {
	k, err := (*runtime.Module)(m).Kernel(name)
	return (*Kernel)(k), failed("Kernel", err)
}

// Dim is a size in up to three dimensions. A Y or Z of 0 means 1.
type Dim struct{ X, Y, Z int }

// Geometry is the size of a launch: Grid in blocks, Block in threads, and the
// dynamic shared memory of each block. A Grid.X of 0 launches nothing.
type Geometry struct {
	Grid, Block Dim
	SharedBytes int
}

func (d Dim) sizes() [3]int { return [3]int{d.X, cmp.Or(d.Y, 1), cmp.Or(d.Z, 1)} }

// Arg is an argument of a kernel: a [Slice], which passes its address, or a [Scalar].
type Arg interface {
	arg() runtime.Arg
}

func (s Slice[T]) arg() runtime.Arg { return runtime.Arg{Memory: s.extent()} }

type scalar []byte

func (s scalar) arg() runtime.Arg { return runtime.Arg{Value: s} }

// Scalar passes x by value. Mind the width: C's int is an int32.
func Scalar[T engine.Number](x T) Arg { return scalar(elem.Bytes([]T{x})) }

// Launch puts the kernel on s. Drivers from CUDA 12.4 on let it check the number
// and sizes of the arguments.
func (k *Kernel) Launch(s *Stream, g Geometry, args ...Arg) error {
	values := make([]runtime.Arg, len(args))
	for i, a := range args {
		if a != nil {
			values[i] = a.arg()
		}
	}
	geometry := driver.Geometry{Grid: g.Grid.sizes(), Block: g.Block.sizes(), SharedBytes: g.SharedBytes}
	return failed("Launch", (*runtime.Kernel)(k).Launch(s.internal(), geometry, values))
}
