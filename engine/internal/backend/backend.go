// Package backend joins package engine to package engine/mpi, which only the
// programs that want it import.
package backend

import (
	"context"

	"github.com/lbcomm/lbcomm/engine/internal/progress"
)

// A Job is one Init's ranks, as a back end numbers them.
type Job interface {
	Place() (rank, size int)
	// Broadcast is a bootstrap.BroadcastFunc.
	Broadcast(ctx context.Context, message string) (string, error)
	// Open returns the carrier of the communicator with that id. It is local.
	Open(id uint64, m progress.Membership) Carrier
	// Allocated follows an Alloc, and Freeing comes before a Free of what starts with b.
	// In between, the back end may keep the buffer registered with the network.
	Allocated(b []byte)
	Freeing(b []byte)
}

// Carrier is closed with its communicator, once its calls have ended.
type Carrier interface {
	progress.Carrier
	Close() error
}

// CarrierKey finds a communicator's Carrier among its attachments.
type CarrierKey struct{}

// An Opener starts a Job, together with its other ranks.
type Opener func(context.Context) (Job, error)

// MPI opens a job of all the launcher's ranks. It is nil unless the program has MPI.
var MPI Opener

// NoMPI says how to get it.
const NoMPI = `this program has no MPI back end: import _ "github.com/lbcomm/lbcomm/engine/mpi", ` +
	`and build with CC=mpicc go build -tags mpi`

// Adopt is engine.Init on the ranks of an MPI job other than the launcher's.
// Package engine sets it, as this package cannot name its Config and Comm.
var Adopt func(ctx context.Context, config any, open Opener) (comm any, err error)
