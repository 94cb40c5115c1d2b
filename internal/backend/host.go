package backend

import (
	"context"

	"github.com/lbcomm/lbcomm/internal/call"
)

// Host is a Backend for host memory. If all ranks do so, or the communicator has failed,
// its Collective may leave a call to the links with slot.Run(ctx, c.Nested()). They then
// find any mismatch.
type Host interface {
	Backend[call.Call]
	Messages
}

// An Opener starts a Job, together with its other ranks. It is what a Host back end registers.
type Opener func(context.Context) (Job, error)

// A Job is one Init's ranks, as a back end numbers them.
type Job interface {
	Place() (rank, size int)
	// Broadcast is a bootstrap.BroadcastFunc.
	Broadcast(ctx context.Context, message string) (string, error)
	// Open returns the back end of a communicator whose members have those contexts. It is local.
	Open(info *call.Info, contexts []uint32) Host
	// Allocated follows an Alloc, and Freeing comes before a Free of what starts with b.
	// In between, the back end may keep the buffer registered with the network.
	Allocated(b []byte)
	Freeing(b []byte)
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

// A Request is a payload that a back end is moving.
type Request interface {
	// Test advances it without waiting.
	Test() (done bool, err error)
	// Finish is called once Test has reported done.
	Finish()
	// Cancel is called otherwise, without the lock. It waits until the caller may have the buffer back.
	Cancel()
}
