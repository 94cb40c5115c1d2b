package device

import (
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/lbcomm/lbcomm/internal/elem"
)

func TestOverlapOfPartsOfOneMatrixIsExact(t *testing.T) {
	const rows, cols = 5, 6
	rapid.Check(t, func(t *rapid.T) {
		draw := func(n int) Range {
			first := rapid.IntRange(0, n).Draw(t, "first")
			return Range{first, 1, rapid.IntRange(0, n-first).Draw(t, "count")}
		}
		meet := func(a, b Range) bool { return max(a.First, b.First) < min(a.First+a.Count, b.First+b.Count) }
		rowsV, colsV, rowsW, colsW := draw(rows), draw(cols), draw(rows), draw(cols)
		for _, m := range []Memory{HostMemory(make([]byte, 4*rows*cols)), {Addr: 4096, Len: 4 * rows * cols}} {
			all := Packed(m, elem.Float32, rows, cols)
			require.Equal(t, meet(rowsV, rowsW) && meet(colsV, colsW), all.Select(rowsV, colsV).Overlaps(all.Select(rowsW, colsW)))
		}
	})
}
