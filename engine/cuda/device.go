package cuda

import (
	"errors"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/comm"
	"github.com/lbcomm/lbcomm/internal/gpu/cudriver"
	"github.com/lbcomm/lbcomm/internal/gpu/driver"
	"github.com/lbcomm/lbcomm/internal/gpu/runtime"
)

// Causes of failure, for errors.Is.
var (
	// ErrUnavailable says that there is no driver, no GPU, or no cuBLAS or NCCL
	// where one is needed.
	ErrUnavailable = driver.ErrUnavailable
	// ErrOutOfMemory says that device memory or pinned host memory has run out.
	ErrOutOfMemory = driver.ErrOutOfMemory
)

// Device is an open GPU. It owns the streams, memory and modules made from it.
// It works in the GPU's primary context, as the CUDA runtime does.
type Device runtime.Device

func (d *Device) internal() *runtime.Device { return (*runtime.Device)(d) }

// Count returns the number of GPUs that the process sees.
func Count() (int, error) {
	n, err := cudriver.System{}.Count()
	return n, failed("Count", err)
}

// Open opens a GPU, counted from 0. Ranks may open the same one. To give each its
// own, use [OpenFor].
func Open(ordinal int) (*Device, error) {
	d, err := runtime.Open(cudriver.System{}, ordinal)
	return (*Device)(d), failed("Open", err)
}

// OpenFor opens this rank's GPU: the ranks of a node take its visible GPUs in turn.
// It counts the ranks of the whole job, so every communicator of a rank gives the same
// GPU. It does not communicate.
func OpenFor(c *engine.Comm) (*Device, error) {
	d, err := runtime.OpenFor(cudriver.System{}, (*comm.Comm)(c))
	return (*Device)(d), failed("OpenFor", err)
}

// Name returns the GPU's model.
func (d *Device) Name() string { return d.internal().Name() }

// Memory returns the bytes that are free on the GPU, and its total. It first waits
// for the memory that has been freed.
func (d *Device) Memory() (free, total int, err error) {
	free, total, err = d.internal().Memory()
	return free, total, failed("Memory", err)
}

// Close closes the Device's streams, which waits for their calls, and frees its
// memory and modules. It may be repeated.
func (d *Device) Close() error { return failed("Close", d.internal().Close()) }

// failed names the function in which err, if there is one, arose.
func failed(function string, err error) error {
	if _, named := errors.AsType[*engine.OpError](err); err == nil || named {
		return err
	}
	return &engine.OpError{Op: "cuda." + function, Err: err}
}
