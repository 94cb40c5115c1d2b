// Package pack has the fused kernels of gradient sync, which copy, scale and convert
// many matrices in one launch.
package pack

import (
	_ "embed"
	"errors"
	"fmt"

	"github.com/lbcomm/lbcomm/internal/device"
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/gpu/driver"
)

//go:generate go run github.com/lbcomm/lbcomm/internal/gpu/genptx pack.cu
//go:embed pack.ptx
var ptx string

// These match pack.cu.
const (
	blockThreads = 256
	blockLen     = 8 * blockThreads // elements
	maxJobs      = 64               // a kernel's argument has 4 KiB at most
)

// Batch is the argument of a kernel. pack.cu describes it.
type Batch struct {
	Alpha float64
	Len   uint64
	Jobs  [maxJobs]Job
}

// Job is one pair of matrices in a Batch.
type Job struct{ Dst, Src, Count, Cols, DstStride, SrcStride, FirstBlock uint64 }

// Kernel identifies a kernel by its element types.
type Kernel struct{ Dst, Src elem.Type }

// Name returns the kernel's name in the module.
func (k Kernel) Name() string { return fmt.Sprintf("scale_%v_from_%v", k.Dst, k.Src) }

// Kernels lists the kernels of pack.cu.
func Kernels() (all []Kernel) {
	for _, t := range []elem.Type{elem.Float32, elem.Float64} {
		all = append(all, Kernel{t, t}, Kernel{elem.BFloat16, t}, Kernel{t, elem.BFloat16})
	}
	return all
}

// Module is the kernels, loaded in one context.
type Module struct {
	ctx       driver.Context
	handle    driver.Module
	functions map[Kernel]driver.Function
}

// Load loads the kernels.
func Load(ctx driver.Context) (*Module, error) {
	handle, err := ctx.LoadModule(ptx)
	if err != nil {
		return nil, err
	}
	m := &Module{ctx, handle, map[Kernel]driver.Function{}}
	for _, k := range Kernels() {
		if m.functions[k], err = ctx.Function(handle, k.Name()); err != nil {
			return nil, errors.Join(err, m.Close())
		}
	}
	return m, nil
}

// Close unloads the kernels.
func (m *Module) Close() error { return m.ctx.CloseModule(m.handle) }

// ScaleAll queues device.Space's ScaleAll.
func (m *Module) ScaleAll(dst []device.View, alpha float64, src []device.View, s driver.Stream) error {
	argument := make([]Batch, 1)
	for len(dst) > 0 {
		n, blocks := min(len(dst), maxJobs), 0
		b := &argument[0]
		b.Alpha, b.Len = alpha, uint64(n)
		for i := range n {
			to, from := dst[i], src[i]
			device.JoinRows(&to, &from)
			count := to.Rows * to.Cols
			b.Jobs[i] = Job{
				Dst: uint64(to.Addr), Src: uint64(from.Addr), Count: uint64(count), Cols: uint64(to.Cols),
				DstStride: uint64(to.RowStep), SrcStride: uint64(from.RowStep), FirstBlock: uint64(blocks),
			}
			blocks += (count + blockLen - 1) / blockLen
		}
		geometry := driver.Geometry{Grid: [3]int{blocks, 1, 1}, Block: [3]int{blockThreads, 1, 1}}
		if err := m.ctx.Launch(m.functions[Kernel{dst[0].Type, src[0].Type}], geometry, elem.Bytes(argument), s); err != nil {
			return err
		}
		dst, src = dst[n:], src[n:]
	}
	return nil
}
