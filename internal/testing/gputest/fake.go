package gputest

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/engine/cuda"
	"github.com/lbcomm/lbcomm/internal/backend"
	"github.com/lbcomm/lbcomm/internal/comm"
	"github.com/lbcomm/lbcomm/internal/gpu/cudriver"
	"github.com/lbcomm/lbcomm/internal/gpu/driver"
	"github.com/lbcomm/lbcomm/internal/gpu/libnccl"
	"github.com/lbcomm/lbcomm/internal/gpu/nccl"
	"github.com/lbcomm/lbcomm/internal/gpu/runtime"
	"github.com/lbcomm/lbcomm/internal/testing/fakegpu"
)

// current is the driver of the tests' GPUs.
var current driver.Driver = cudriver.System{}

// UseFake has this package use a fake driver, and the back end "nccl" a fake NCCL, for the length
// of a test. The test must leave nothing behind on them.
func UseFake(t testing.TB) *fakegpu.Machine {
	m := &fakegpu.Machine{Kernels: fakeKernels}
	current = m
	UseNCCL(m)
	t.Cleanup(func() {
		current = cudriver.System{}
		UseNCCL(libnccl.System{})
		assert.Zero(t, m.Counts().Live, "objects left on the GPU")
		assert.Zero(t, m.Counts().Misuses, "misuses of NCCL")
	})
	return m
}

// UseNCCL registers the back end "nccl" on a library.
func UseNCCL(library libnccl.Library) { backend.Register(backend.NCCL, nccl.Opener(library)) }

// Open is cuda.Open on the real GPU or the fake.
func Open(ordinal int) (*cuda.Device, error) {
	if current == (cudriver.System{}) {
		return cuda.Open(ordinal)
	}
	return OpenOn(current, ordinal)
}

// OpenOn is cuda.Open on a driver.
func OpenOn(from driver.Driver, ordinal int) (*cuda.Device, error) {
	d, err := runtime.Open(from, ordinal)
	if err != nil {
		return nil, &engine.OpError{Op: "cuda.Open", Err: err}
	}
	return (*cuda.Device)(d), nil
}

// OpenFor is cuda.OpenFor on the real GPU or the fake.
func OpenFor(c *engine.Comm) (*cuda.Device, error) {
	d, err := runtime.OpenFor(current, (*comm.Comm)(c))
	return (*cuda.Device)(d), err
}
