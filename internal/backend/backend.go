// Package backend joins package engine to package engine/mpi, which only the
// programs that want it import.
package backend

import (
	"context"

	"github.com/lbcomm/lbcomm/internal/call"
)

// A Job is one Init's ranks, as a back end numbers them.
type Job interface {
	Place() (rank, size int)
	// Broadcast is a bootstrap.BroadcastFunc.
	Broadcast(ctx context.Context, message string) (string, error)
	// Open returns the Backend of a communicator whose members have those contexts. It is local.
	Open(info *call.Info, contexts []uint32) Backend
	// Allocated follows an Alloc, and Freeing comes before a Free of what starts with b.
	// In between, the back end may keep the buffer registered with the network.
	Allocated(b []byte)
	Freeing(b []byte)
}

// A Backend moves one communicator's data in place of the links. Order, matching,
// counters, deadlines and diagnosis stay with the engine.
type Backend interface {
	// Collective makes a call in its slot, which it has to itself. If all ranks do so,
	// or the communicator has failed, it may leave the call to the links with
	// slot.Run(ctx, c.Nested()). They then find any mismatch.
	Collective(ctx context.Context, slot Slot, c *call.Call) error
	Messages
	// Close follows the closing of the communicator, once its calls have ended.
	Close() error
}

// Slot is an exclusive call's place in its communicator's order, as a Backend sees it.
type Slot interface {
	// Run makes a nested collective on the links.
	call.Runner
	// Fingerprint is equal on ranks that agree on the exclusive call and its number.
	Fingerprint() uint64
	// Stalled tells the watchdog which rank the call waits for, and has the communicator
	// fail if ctx has ended. It reports whether the communicator has failed.
	Stalled(ctx context.Context, rank int) (failed bool)
	// Resumed takes back Stalled: a rank that is no longer awaited is free to close.
	Resumed()
}

// Messages moves the payloads of the large messages that the engine has matched. Its
// methods are called with the engine's lock held. Peers are world ranks.
type Messages interface {
	// Receive starts on a payload, and returns the ticket for the sender's Send.
	Receive(from int, data []byte) (_ Request, ticket uint64)
	Send(to int, ticket uint64, data []byte) Request
	// Failed says that the communicator has failed on all its ranks.
	Failed()
}

// A Request is a payload that a Backend is moving.
type Request interface {
	// Test advances it without waiting.
	Test() (done bool, err error)
	// Finish is called once Test has reported done.
	Finish()
	// Cancel is called otherwise, without the lock. It waits until the caller may have the buffer back.
	Cancel()
}

// An Opener starts a Job, together with its other ranks.
type Opener func(context.Context) (Job, error)

// MPI opens a job of all the launcher's ranks. It is nil unless the program has MPI.
var MPI Opener

// NoMPI says how to get it.
const NoMPI = `this program has no MPI back end: import _ "github.com/lbcomm/lbcomm/engine/mpi", ` +
	`and build with CC=mpicc go build -tags mpi`
