package fakegpu

import (
	"github.com/lbcomm/lbcomm/internal/device"
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/gpu/driver"
	"github.com/lbcomm/lbcomm/internal/gpu/update"
	"github.com/lbcomm/lbcomm/internal/kernel/vector"
)

// addUpdateKernels adds stand-ins for the kernels of package update.
func addUpdateKernels(kernels map[string]Kernel) {
	for _, k := range update.Kernels() {
		kernels[k.Name()] = Kernel{Run: func(memory Memory, g driver.Geometry, params []byte) {
			batch := &elem.Slice[update.Batch](params)[0]
			if k.Sums {
				clear(memory(driver.Ptr(batch.Sums), g.Grid[0]*elem.Float64.Size()))
			}
			for _, job := range batch.Jobs[:batch.Len] {
				runUpdateJob(memory, k, batch, job)
			}
		}}
	}
}

func runUpdateJob(memory Memory, k update.Kernel, batch *update.Batch, job update.Job) {
	view := func(addr, stride uint64) device.View {
		v := device.View{Type: k.Type, Rows: int(job.Count / job.Cols), Cols: int(job.Cols), RowStep: int(stride), ColStep: 1}
		v.Memory = device.HostMemory(memory(driver.Ptr(addr), ((v.Rows-1)*v.RowStep+v.Cols)*k.Type.Size()))
		return v
	}
	grad := view(job.Grad, job.GradStride)
	if k.Sums {
		sums := elem.Slice[float64](memory(driver.Ptr(batch.Sums), (int(job.FirstBlock)+update.PartialSums(grad))*elem.Float64.Size()))
		factor := grad
		if job.Value != 0 {
			factor = view(job.Value, job.ValueStride)
		}
		element := func(v device.View, n int) float64 {
			at := n/v.Cols*v.RowStep + n%v.Cols
			if k.Type == elem.Float32 {
				return float64(elem.Slice[float32](v.Bytes)[at])
			}
			return elem.Slice[float64](v.Bytes)[at]
		}
		for n := range grad.Rows * grad.Cols {
			sums[int(job.FirstBlock)+n/k.BlockLen()] += element(grad, n) * element(factor, n)
		}
		return
	}
	rule, w := vector.Rule(batch.Rule), device.Weights{Value: view(job.Value, job.ValueStride), Grad: grad, Decay: job.Decay}
	for s := range rule.States() {
		w.State[s] = view(job.State[s], job.Cols).Memory
	}
	_ = device.Host.UpdateAll(rule, batch.Coefficients, []device.Weights{w}) // never fails
}
