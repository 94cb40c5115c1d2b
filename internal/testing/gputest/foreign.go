package gputest

import (
	"reflect"

	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine/cuda"
	"github.com/lbcomm/lbcomm/internal/gpu"
	"github.com/lbcomm/lbcomm/internal/gpu/driver"
	"github.com/lbcomm/lbcomm/internal/gpu/runtime"
	"github.com/lbcomm/lbcomm/internal/testing/fakegpu"
)

func (r *Rank) driver() driver.Driver {
	if r.place.Posed {
		return fakegpu.Posed{Driver: current, NoPeerAccess: r.place.NoPeerAccess}
	}
	return current
}

func (r *Rank) open(from driver.Driver) *cuda.Device {
	d, err := runtime.Open(from, r.place.Ordinal)
	require.NoError(r, err)
	return (*cuda.Device)(d)
}

// wrapped is a driver whose contexts a test has changed.
type wrapped struct {
	driver.Driver
	wrap func(driver.Context) driver.Context
}

func (w *wrapped) Open(ordinal int) (driver.Context, error) {
	c, err := w.Driver.Open(ordinal)
	return w.wrap(c), err
}

// Intercept opens the rank's GPU anew, with wrap around its driver. Device and Stream are
// then those of the new context.
func (r *Rank) Intercept(wrap func(driver.Context) driver.Context) {
	r.Cleanup(r.Device.Close)
	r.Device = r.open(&wrapped{r.driver(), wrap})
	r.Stream = r.NewStream()
}

// Library returns the rank's GPU as another library would use it.
func (r *Rank) Library() driver.Context {
	c, err := gpu.Open(r.driver(), r.place.Ordinal)
	require.NoError(r, err)
	r.Cleanup(c.Release)
	return c.Context
}

func (r *Rank) chunkBytes() int { return r.Library().Tuning().ChunkBytes }

// Foreign wraps device memory that another library has allocated.
func (r *Rank) Foreign(n int) (x cuda.Slice[float32], free func()) {
	library := r.Library()
	p, err := library.Alloc(4 * n)
	require.NoError(r, err)
	return cuda.Wrap[float32](r.Device, uintptr(p), n), func() { require.NoError(r, library.Free(p)) }
}

// Unexportable wraps pinned host memory, which a real GPU can use but not share.
func (r *Rank) Unexportable(n int) cuda.Slice[float32] {
	library := r.Library()
	pinned, err := library.AllocPinned(4 * n)
	require.NoError(r, err)
	r.Cleanup(func() error { return library.FreePinned(pinned) })
	return cuda.Wrap[float32](r.Device, reflect.ValueOf(pinned).Pointer(), n)
}
