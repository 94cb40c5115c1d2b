package fakegpu

import (
	"github.com/lbcomm/lbcomm/internal/device"
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/gpu"
	"github.com/lbcomm/lbcomm/internal/gpu/driver"
)

// addReduceKernels adds stand-ins for the kernels of reduce.cu.
func addReduceKernels(kernels map[string]Kernel) {
	for k := range gpu.ReduceKernels() {
		kernels[k.Name()] = Kernel{Run: func(memory Memory, g driver.Geometry, params []byte) {
			if m := &elem.Slice[gpu.Columns](params)[0]; k.Average {
				average(memory, k.Type, m)
			} else {
				reduceColumns(memory, k.Type, m, g.Grid[1])
			}
		}}
	}
}

// reduceColumns gives each part a run of rows.
func reduceColumns(memory Memory, t elem.Type, m *gpu.Columns, parts int) {
	r := device.Reduction{Type: t, Op: elem.Op(m.Op), Len: int(m.Rows)}
	partial, width := r.Partial()
	size := partial.Type.Size()
	rows, cols, rowLen := int(m.Rows), int(m.Lanes)/width, int(m.Lanes)*size
	partials := memory(driver.Ptr(m.Partials), parts*rowLen)
	if rows == 0 {
		for i := 0; i < len(partials); i += size {
			copy(partials[i:], m.Identity[:size])
		}
		return
	}
	src := viewOf(memory, &gpu.Strided{Rows: m.Rows, Cols: uint64(cols)}, m.Matrix, t)
	for part := range parts {
		first, end := rows*part/parts, rows*(part+1)/parts
		run := src.Select(device.Range{First: first, Step: 1, Count: end - first}, device.Range{Step: 1, Count: cols})
		_ = device.Host.Reduce(r, device.HostMemory(partials[part*rowLen:][:rowLen]), run) // never fails
	}
}

func average(memory Memory, t elem.Type, m *gpu.Columns) {
	r := device.Reduction{Type: t, Op: elem.Avg, Len: int(m.Rows)}
	partial, width := r.Partial()
	sums := memory(driver.Ptr(m.Partials), int(m.Lanes)*width*partial.Type.Size())
	_ = device.Host.Average(r, viewOf(memory, &gpu.Strided{Rows: 1, Cols: m.Lanes}, m.Matrix, t), device.HostMemory(sums)) // never fails
}
