package measure

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine/cuda"
	"github.com/lbcomm/lbcomm/internal/bytesize"
)

func TestGPUMemory(t *testing.T) {
	o := options("all")
	o.Device, o.Sizes, o.Root = true, bytesize.List{4, 480_000}, "1"
	if count, err := cuda.Count(); count == 0 {
		_, runErr := run(t, 2, benchmark(t, o))
		require.ErrorIs(t, runErr, cuda.ErrUnavailable)
		t.Skipf("no GPU (%v): only the refusal was tested", err)
	}
	require.NotEmpty(t, rightRows(t, 3, o))

	o.Verbs, o.Type, o.Op, o.Blocking = []string{"allreduce"}, "all", "all", true
	require.NotEmpty(t, rightRows(t, 2, o))
}
