//go:build mpi

package libmpi

import (
	"testing"

	"github.com/stretchr/testify/require"
)

var static [64]byte

// A release of Go that changed findObject could otherwise leave stale pages in use.
func TestLocateTellsHeapObjectsFromOtherMemory(t *testing.T) {
	for _, n := range []int{16, 1000, 1 << 20} {
		b := make([]byte, n)
		acquire(b) // so that it escapes
		first, _, _ := locate(b)
		_, _, base := locate(b[n-1:])
		require.Equal(t, first, base, "in %d bytes", n)
	}
	_, _, base := locate(static[:])
	require.Zero(t, base)
}

// BenchmarkAcquire leaves out MPI's hooks, and the card's registration of a buffer that is not reused.
func BenchmarkAcquire(b *testing.B) {
	reused := make([]byte, 64)
	for name, buffer := range map[string]func() []byte{
		"reused": func() []byte { return reused },
		"new":    func() []byte { return make([]byte, 64) },
		"other":  func() []byte { return static[:] },
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				buf := buffer()
				acquire(buf)
				release(buf)
			}
		})
	}
}
