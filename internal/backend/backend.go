// Package backend is the seam between a communicator and what moves its data in place of
// the built-in links: MPI for host memory, and the built-in GPU routes or NCCL for device
// memory. Order, matching, counters, deadlines and diagnosis stay with the communicator.
package backend

import (
	"context"

	"github.com/lbcomm/lbcomm/internal/call"
)

// A Backend moves one communicator's data. C is a call with its buffers: call.Call in
// host memory, and gpu.Call in device memory.
type Backend[C any] interface {
	// Collective makes a call in its slot, which it has to itself. Before it moves any
	// data it must know that all ranks make the same call, as any slot.Run proves.
	Collective(ctx context.Context, slot Slot, c *C) error
	// Close follows the closing of the communicator, once its calls have ended.
	Close() error
}

// Slot is an exclusive call's place in its communicator's order, as a Backend sees it.
type Slot interface {
	// Run makes a nested collective on the links.
	call.Runner
	// Reserved returns the call that holds the slot. It is valid until the slot ends.
	Reserved() *call.Call
	// Fingerprint is equal on ranks that agree on the exclusive call and its number.
	Fingerprint() uint64
	// Stalled tells the watchdog which rank the call waits for, and has the communicator
	// fail if ctx has ended. It reports whether the communicator has failed.
	Stalled(ctx context.Context, rank int) (failed bool)
	// Resumed takes back Stalled: a rank that is no longer awaited is free to close.
	Resumed()
}
