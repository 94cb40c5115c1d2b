package fakegpu

import (
	"github.com/lbcomm/lbcomm/internal/device"
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/gpu/driver"
	"github.com/lbcomm/lbcomm/internal/gpu/pack"
)

// addPackKernels adds stand-ins for the kernels of package pack.
func addPackKernels(kernels map[string]Kernel) {
	for _, k := range pack.Kernels() {
		kernels[k.Name()] = Kernel{Run: func(memory Memory, _ driver.Geometry, params []byte) {
			batch := &elem.Slice[pack.Batch](params)[0]
			for _, job := range batch.Jobs[:batch.Len] {
				rows, cols := int(job.Count/job.Cols), int(job.Cols)
				view := func(t elem.Type, addr, stride uint64) []device.View {
					bytes := memory(driver.Ptr(addr), ((rows-1)*int(stride)+cols)*t.Size())
					return []device.View{{Memory: device.HostMemory(bytes), Type: t, Rows: rows, Cols: cols, RowStep: int(stride), ColStep: 1}}
				}
				_ = device.Host.ScaleAll(view(k.Dst, job.Dst, job.DstStride), batch.Alpha, view(k.Src, job.Src, job.SrcStride)) // never fails
			}
		}}
	}
}
