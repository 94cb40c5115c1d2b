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

	// begin precedes the copies of a step.
	begin()
	// start begins the next allreduces of a step, after the copies that have been queued.
	start(ctx context.Context, allReduces []device.Call) error
	// finish ends the step. It calls unpack for ranges of the allreduces, numbered as they
	// were started, once work on the gradients' Space would see their results. After an
	// error, none of them is under way.
	finish(unpack func(from, to int) error) error
	// abandon ends a step whose communicator has failed or closed. It returns when the
	// allreduces no longer use their memory.
	abandon()

	// awaitLastStep follows the failure or closing of the communicator, and waits for the last
	// step whose finish has returned. If that has failed and the gradients' stream has yet to
	// report it, awaitLastStep returns the failure instead, and the stream works again.
	awaitLastStep() error
}
