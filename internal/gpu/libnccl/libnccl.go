// Package libnccl is the part of NCCL that lbcomm uses, as Go interfaces.
// [System] implements them with the installed library, and package fakegpu in
// host memory. Calls must be made with the GPU's context current.
package libnccl

import (
	"errors"

	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/gpu/driver"
)

// ID is an ncclUniqueId.
type ID struct{ Words [16]uint64 }

// Op is one NCCL call: Broadcast, Reduce, AllReduce, ReduceScatter, AllGather,
// Send or Recv.
type Op struct {
	Verb     call.Verb
	Dst, Src driver.Ptr
	Count    int // the elements of one block
	Type     elem.Type
	Op       elem.Op
	Peer     int // or the root
}

// ErrInProgress is the state of a Comm that has not finished its last call.
var ErrInProgress = errors.New("NCCL is in progress")

// Library makes communicators.
type Library interface {
	// Load must have succeeded before any other call.
	Load() error
	NewID() (ID, error)
	Join(id ID, rank, ranks int) (Comm, error)
}

// Comm is a communicator that does not block, so that it can be aborted, unless
// NCCL_COMM_BLOCKING=1 overrides that. After Join and after Queue, wait until State is no
// longer ErrInProgress. All calls on it, and Join, need one thread that no other Comm uses.
type Comm interface {
	// Queue puts ops on s as one group.
	Queue(ops []Op, s driver.Stream) error
	State() error
	// Abort ends the Comm's kernels and frees it. That may wait for its peers on the node.
	Abort() error
}

// The values of ncclDataType_t and ncclRedOp_t that lbcomm may use.
var (
	types = map[elem.Type]uintptr{
		elem.Int8: 0, elem.Uint8: 1, elem.Int32: 2, elem.Uint32: 3, elem.Int64: 4, elem.Uint64: 5, elem.Float32: 7, elem.Float64: 8,
	}
	operators = map[elem.Op]uintptr{elem.Sum: 0, elem.Prod: 1, elem.Max: 2, elem.Min: 3}
)

// Reduces reports whether an Op may name t and op.
func Reduces(t elem.Type, op elem.Op) bool {
	_, hasType := types[t]
	_, hasOp := operators[op]
	return hasType && hasOp
}
