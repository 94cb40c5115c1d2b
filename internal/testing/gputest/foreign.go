package gputest

import (
	"reflect"

	"github.com/lbcomm/lbcomm/internal/gpu/driver"

	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine/cuda"
	"github.com/lbcomm/lbcomm/internal/gpu"
	"github.com/lbcomm/lbcomm/internal/gpu/cudriver"
)

// library returns the rank's GPU as another library would use it.
func (r *Rank) library() driver.Context {
	gc, err := gpu.Open(cudriver.System, r.ordinal)
	require.NoError(r, err)
	r.Cleanup(gc.Release)
	return gc.Context
}

// Foreign wraps device memory that another library has allocated.
func (r *Rank) Foreign(n int) (x cuda.Slice[float32], free func()) {
	library := r.library()
	p, err := library.Alloc(4 * n)
	require.NoError(r, err)
	return cuda.Wrap[float32](r.Device, uintptr(p), n), func() { require.NoError(r, library.Free(p)) }
}

// Unexportable wraps pinned host memory, which a real GPU can use but not share.
func (r *Rank) Unexportable(n int) cuda.Slice[float32] {
	library := r.library()
	pinned, err := library.AllocPinned(4 * n)
	require.NoError(r, err)
	r.Cleanup(func() error { return library.FreePinned(pinned) })
	return cuda.Wrap[float32](r.Device, reflect.ValueOf(pinned).Pointer(), n)
}
