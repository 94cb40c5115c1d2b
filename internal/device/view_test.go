package device_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/lbcomm/lbcomm/internal/device"
	"github.com/lbcomm/lbcomm/internal/elem"
)

func TestOverlapOfPartsOfOneMatrixIsExact(t *testing.T) {
	const rows, cols = 5, 6
	rapid.Check(t, func(t *rapid.T) {
		draw := func(n, step int) device.Range {
			first := rapid.IntRange(0, n).Draw(t, "first")
			return device.Range{First: first, Step: step, Count: rapid.IntRange(0, (n-first+step-1)/step).Draw(t, "count")}
		}
		meet := func(a, b device.Range) bool {
			for i := range a.Count * b.Count {
				if a.First+i%a.Count*a.Step == b.First+i/a.Count*b.Step {
					return true
				}
			}
			return false
		}
		steps := rapid.IntRange(1, 3)
		rowsV, colsV, rowsW, colsW := draw(rows, steps.Draw(t, "step")), draw(cols, 1), draw(rows, steps.Draw(t, "step")), draw(cols, 1)
		for _, m := range []device.Memory{device.HostMemory(make([]byte, 4*rows*cols)), {Addr: 4096, Len: 4 * rows * cols}} {
			all := device.Packed(m, elem.Float32, rows, cols)
			require.Equal(t, meet(rowsV, rowsW) && meet(colsV, colsW), all.Select(rowsV, colsV).Overlaps(all.Select(rowsW, colsW)))
		}
	})
}
