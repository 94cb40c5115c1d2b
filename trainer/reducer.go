package trainer

import (
	"context"

	"github.com/lbcomm/lbcomm/internal/device"
)

// A reducer is the part of a Synchronizer that differs between the host and a device: the
// buckets' memory, and how their allreduces start and end.
type reducer interface {
	alloc(bytes int) (device.Memory, error)
	free(device.Memory) error

	// start begins the next allreduces of a step, after the copies that have been queued.
	start(ctx context.Context, allReduces []device.Call) error
	// finish ends the step. It calls unpack for ranges of the allreduces, numbered as they
	// were started, once work on the gradients' Space would see their results. After an
	// error, none of them is under way.
	finish(unpack func(from, to int) error) error
	// abandon ends a step whose communicator has failed or closed. It returns when the
	// allreduces no longer use their memory.
	abandon()

	// flush waits for the allreduces of finished steps. It alone may be called without
	// the Synchronizer's lock.
	flush()
}
