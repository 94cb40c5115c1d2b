package gemm

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/lbcomm/lbcomm/internal/elem"
)

// beforeAHole returns memory that ends where the next page cannot be touched.
func beforeAHole[F Float](t *testing.T) []F {
	size := 8 * os.Getpagesize()
	memory, err := unix.Mmap(-1, 0, size+os.Getpagesize(), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, unix.Munmap(memory)) })
	require.NoError(t, unix.Mprotect(memory[size:], unix.PROT_NONE))
	return elem.Slice[F](memory[:size])
}

func testBounds[F Float](t *testing.T) {
	memories := [3][]F{beforeAHole[F](t), beforeAHole[F](t), beforeAHole[F](t)}
	ones := func(operand, rows, cols int, transposed bool) Matrix[F] {
		data := memories[operand][len(memories[operand])-rows*cols:]
		for i := range data {
			data[i] = 1
		}
		if transposed {
			return RowMajor(data, cols, rows, rows).T()
		}
		return RowMajor(data, rows, cols, cols)
	}
	for _, set := range supported {
		k := kernelsOf[F](set)
		for n := 1; n <= k.tileCols+1; n++ {
			for variant := range 12 {
				m, depth := []int{1, 12, 13}[variant/4], 4+n%5
				c := ones(2, m, n, false)
				p := product[F]{k, 1, 1, ones(0, m, depth, variant&1 != 0), ones(1, depth, n, variant&2 != 0), c}
				p.run(1)
				require.EqualValues(t, depth+1, c.Data[len(c.Data)-1])
			}
		}
	}
}

func TestNothingPastAnOperandIsTouched(t *testing.T) {
	bothTypes(t, testBounds[float32], testBounds[float64])
}
