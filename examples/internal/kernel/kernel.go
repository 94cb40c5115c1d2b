// Package kernel launches the examples' own CUDA kernels on device matrices.
package kernel

import (
	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/engine/cuda"
	"github.com/lbcomm/lbcomm/matrix"
)

// BlockSize is the number of threads in a block, which is whole warps.
const BlockSize = 256

// A Set is some kernels, and the stream that they run on. It lasts until their device is closed.
type Set struct {
	Stream *cuda.Stream
	byName map[string]*cuda.Kernel
}

// Load takes the named kernels from ptx, and makes a stream for them.
func Load(d *cuda.Device, ptx string, names ...string) (*Set, error) {
	stream, err := d.NewStream()
	if err != nil {
		return nil, err
	}
	module, err := d.LoadPTX(ptx)
	if err != nil {
		return nil, err
	}
	s := &Set{stream, map[string]*cuda.Kernel{}}
	for _, name := range names {
		s.byName[name], err = module.Kernel(name)
		if err != nil {
			return nil, err
		}
	}
	return s, nil
}

// Launch queues a kernel with at least so many threads.
func (s *Set) Launch(name string, threads int, args ...cuda.Arg) error {
	blocks := (threads + BlockSize - 1) / BlockSize
	return s.byName[name].Launch(s.Stream, cuda.Geometry{Grid: cuda.Dim{X: blocks}, Block: cuda.Dim{X: BlockSize}}, args...)
}

// Size returns the number of m's local elements.
func Size[T engine.Number](m matrix.Matrix[T]) int {
	rows, cols := m.Local().Dims()
	return rows * cols
}

// Elements returns m's local elements, which must be on s's device and have no padding.
func Elements[T engine.Number](s *Set, m matrix.Matrix[T]) cuda.Slice[T] {
	ptr, _ := m.Local().Ptr()
	return cuda.Wrap[T](s.Stream.Device(), ptr, Size(m))
}
