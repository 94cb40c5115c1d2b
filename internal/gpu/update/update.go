// Package update has the fused kernels of an optimizer, which take many matrices in one launch.
package update

import (
	_ "embed"
	"errors"
	"slices"

	"github.com/lbcomm/lbcomm/internal/device"
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/gpu/driver"
	"github.com/lbcomm/lbcomm/internal/kernel/vector"
)

//go:generate go run github.com/lbcomm/lbcomm/internal/gpu/genptx update.cu
//go:embed update.ptx
var ptx string

// These match update.cu.
const (
	blockThreads = 256
	maxJobs      = 48 // a kernel's argument has 4 KiB at most
)

// Batch is the argument of a kernel. update.cu describes it.
type Batch struct {
	vector.Coefficients[float64]
	Rule, Sums, Len uint64
	Jobs            [maxJobs]Job
}

// Job is one matrix in a Batch.
type Job struct {
	Value, Grad                                      uint64
	State                                            [2]uint64
	Count, Cols, ValueStride, GradStride, FirstBlock uint64
	Decay                                            float64
}

// Kernel identifies a kernel of update.cu.
type Kernel struct {
	Type elem.Type
	Sums bool // it sums products; otherwise it updates
}

// Kernels lists them.
func Kernels() []Kernel {
	return []Kernel{{elem.Float32, false}, {elem.Float64, false}, {elem.Float32, true}, {elem.Float64, true}}
}

// Name returns the kernel's name in the module.
func (k Kernel) Name() string {
	if k.Sums {
		return "sum_products_" + k.Type.String()
	}
	return "update_" + k.Type.String()
}

// BlockLen returns how many elements one block takes.
func (k Kernel) BlockLen() int {
	if k.Sums {
		return 64 * blockThreads
	}
	return 4 * blockThreads
}

func (k Kernel) blocks(v device.View) int { return (v.Rows*v.Cols + k.BlockLen() - 1) / k.BlockLen() }

// Module is the kernels, loaded in one context.
type Module struct {
	ctx       driver.Context
	handle    driver.Module
	functions map[Kernel]driver.Function
}

// Load loads the kernels.
func Load(ctx driver.Context) (m *Module, err error) {
	m = &Module{ctx: ctx, functions: map[Kernel]driver.Function{}}
	if m.handle, err = ctx.LoadModule(ptx); err != nil {
		return nil, err
	}
	for _, k := range Kernels() {
		if m.functions[k], err = ctx.Function(m.handle, k.Name()); err != nil {
			return nil, errors.Join(err, m.Close())
		}
	}
	return m, nil
}

// Close unloads the kernels.
func (m *Module) Close() error { return m.ctx.CloseModule(m.handle) }

// UpdateAll queues device.Space's UpdateAll of at least one matrix.
func (m *Module) UpdateAll(rule vector.Rule, k vector.Coefficients[float64], weights []device.Weights, s driver.Stream) error {
	return m.launch(Kernel{Type: weights[0].Value.Type}, Batch{Coefficients: k, Rule: uint64(rule)}, weights, s)
}

// PartialSums returns how many float64s SumProducts writes for v.
func PartialSums(v device.View) int { return Kernel{Sums: true}.blocks(v) }

// SumProducts queues the partial sums of the products of at least one view's elements with those of
// its factor, or with themselves if there are no factors. The sums follow each other at dst.
func (m *Module) SumProducts(dst uintptr, views, factors []device.View, s driver.Stream) error {
	weights := make([]device.Weights, len(views))
	for i, v := range views {
		weights[i].Grad = v
	}
	for i, v := range factors {
		weights[i].Value = v
	}
	return m.launch(Kernel{views[0].Type, true}, Batch{Sums: uint64(dst)}, weights, s)
}

// launch completes a Batch with the jobs, as many at a time as fit.
func (m *Module) launch(k Kernel, common Batch, weights []device.Weights, s driver.Stream) error {
	argument := []Batch{common}
	b := &argument[0]
	for some := range slices.Chunk(weights, maxJobs) {
		blocks := 0
		for i, w := range some {
			device.JoinRows(&w.Value, &w.Grad)
			b.Jobs[i] = Job{
				Value: uint64(w.Value.Addr), Grad: uint64(w.Grad.Addr), State: [2]uint64{uint64(w.State[0].Addr), uint64(w.State[1].Addr)},
				Count: uint64(w.Grad.Rows * w.Grad.Cols), Cols: uint64(w.Grad.Cols),
				ValueStride: uint64(w.Value.RowStep), GradStride: uint64(w.Grad.RowStep), FirstBlock: uint64(blocks), Decay: w.Decay,
			}
			blocks += k.blocks(w.Grad)
		}
		b.Len = uint64(len(some))
		geometry := driver.Geometry{Grid: [3]int{blocks, 1, 1}, Block: [3]int{blockThreads, 1, 1}}
		if err := m.ctx.Launch(m.functions[k], geometry, elem.Bytes(argument), s); err != nil {
			return err
		}
		b.Sums += uint64(blocks * elem.Float64.Size())
	}
	return nil
}
